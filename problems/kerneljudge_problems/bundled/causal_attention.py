"""The forward pass of causal self-attention, in fp16.

q, k and v are (batch, heads, length, head_dim), fp16 and contiguous. Return
softmax(q @ k.mT / sqrt(head_dim)) @ v in fp16, where a query sees the keys up to its own position. Accumulate
in fp32.
"""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from kerneljudge_problems import Between, HiddenCase, Problem, Tolerance

PROBLEM = Problem(
    entry="causal_attention",
    cases=[
        {"batch": 4, "heads": 32, "length": 2048, "head_dim": 128},
        {"batch": 1, "heads": 32, "length": 4096, "head_dim": 128},
        {"batch": 8, "heads": 16, "length": 1024, "head_dim": 64},
    ],
    cpu_cases=[{"batch": 1, "heads": 1, "length": 128, "head_dim": 32}],
    hidden_cases=[
        HiddenCase(
            label="an odd length",
            parameters={"batch": 1, "heads": 3},
            drawn={"length": Between(first=195, last=253, step=2)},
        ),
        HiddenCase(
            label="a length shorter than a tile",
            parameters={"batch": 2, "heads": 1},
            drawn={"length": Between(first=3, last=15)},
        ),
    ],
    # The first rows are 30 times as large as the last, and so are their rounding errors.
    tolerance=Tolerance(rtol=1e-2, atol=2e-3),
    min_own_share=0.5,
)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q, k, v, is_causal=True)


def get_inputs(batch: int, heads: int, length: int, head_dim: int) -> list[Tensor]:
    return [torch.randn(batch, heads, length, head_dim, dtype=torch.half) for _ in range(3)]


def flops(batch: int, heads: int, length: int, head_dim: int) -> int:
    return 2 * batch * heads * length * (length + 1) * head_dim


def bytes_moved(batch: int, heads: int, length: int, head_dim: int) -> int:
    return 8 * batch * heads * length * head_dim
