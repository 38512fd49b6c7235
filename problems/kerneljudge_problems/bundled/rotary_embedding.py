"""Rotary position embedding of queries and keys, in bf16.

q is (tokens, q_heads, head_dim) and k is (tokens, kv_heads, head_dim), both bf16. cos and sin are
(tokens, head_dim / 2) fp32, for each token's position. Element i of a head is rotated with element
i + head_dim / 2. Return the new q and k in bf16, computed in fp32. All tensors are contiguous.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="rotary_embedding",
    cases=[
        {"tokens": 16384, "q_heads": 32, "kv_heads": 8, "head_dim": 128},
        {"tokens": 4096, "q_heads": 64, "kv_heads": 8, "head_dim": 64},
    ],
    cpu_cases=[{"tokens": 4, "q_heads": 4, "kv_heads": 2, "head_dim": 32}],
    hidden_cases=[
        HiddenCase(
            label="sizes that are no powers of two",
            parameters={"q_heads": 14, "kv_heads": 7},
            drawn={
                "tokens": Between(first=5, last=15, step=2),
                "head_dim": Between(first=80, last=112, step=16),
            },
        ),
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
    ],
    unvaried_arguments=[2, 3],
    min_own_share=0.5,
)


def rotary_embedding(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return rotated(q.float(), cos, sin).to(q.dtype), rotated(k.float(), cos, sin).to(k.dtype)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (low, high), cos, sin = x.chunk(2, dim=-1), cos[:, None], sin[:, None]
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


def get_inputs(tokens: int, q_heads: int, kv_heads: int, head_dim: int) -> list[Tensor]:
    q, k = (torch.randn(tokens, heads, head_dim, dtype=torch.bfloat16) for heads in (q_heads, kv_heads))
    angles = torch.randint(131072, (tokens, 1)) * 500000.0 ** (-torch.arange(0, head_dim, 2) / head_dim)
    return [q, k, angles.cos(), angles.sin()]


def flops(tokens: int, q_heads: int, kv_heads: int, head_dim: int) -> int:
    return 3 * tokens * (q_heads + kv_heads) * head_dim


def bytes_moved(tokens: int, q_heads: int, kv_heads: int, head_dim: int) -> int:
    return 4 * tokens * (q_heads + kv_heads + 1) * head_dim


def pytorch_bf16(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Callable[[], tuple[Tensor, Tensor]]:
    cos, sin = cos.bfloat16(), sin.bfloat16()
    return lambda: (rotated(q, cos, sin), rotated(k, cos, sin))


BASELINES = [pytorch_bf16]
