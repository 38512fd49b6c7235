"""One decoding step of grouped-query attention over a cache of keys and values, in fp16.

q is (batch, q_heads, 128). k and v are (batch, kv_heads, capacity, 128), and query head h uses their head
h // (q_heads / kv_heads). lengths is (batch,) int32: only that many of a sequence's entries count, and at
least one does. Return softmax(q @ k.mT / sqrt(128)) @ v as (batch, q_heads, 128) fp16, accumulated in fp32.
All tensors are contiguous.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="gqa_decode",
    cases=[
        {"batch": 32, "q_heads": 32, "kv_heads": 8, "capacity": 4096, "shortest": 2048},
        {"batch": 4, "q_heads": 64, "kv_heads": 8, "capacity": 32768, "shortest": 16384},
    ],
    cpu_cases=[{"batch": 2, "q_heads": 4, "kv_heads": 1, "capacity": 128, "shortest": 64}],
    hidden_cases=[
        HiddenCase(label="a sequence of one entry", parameters={"batch": 3, "capacity": 640, "shortest": 1}),
        HiddenCase(
            label="odd sizes",
            parameters={"batch": 3, "q_heads": 14, "kv_heads": 2, "shortest": 50},
            drawn={"capacity": Between(first=271, last=383, step=2)},
        ),
    ],
    min_own_share=0.5,
)


HEAD_DIM = 128


def gqa_decode(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    groups = q.float().view(*k.shape[:2], -1, HEAD_DIM)
    scores = (groups @ k.float().mT / HEAD_DIM**0.5).masked_fill(~in_use(k, lengths), -torch.inf)
    weights: Tensor = scores.softmax(-1)
    return (weights @ v.float()).view(q.shape).to(q.dtype)


def in_use(cache: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(cache.shape[2], device=cache.device) < lengths[:, None, None, None]


def get_inputs(batch: int, q_heads: int, kv_heads: int, capacity: int, shortest: int) -> list[Tensor]:
    q = torch.randn(batch, q_heads, HEAD_DIM, dtype=torch.half)
    k, v = (torch.randn(batch, kv_heads, capacity, HEAD_DIM, dtype=torch.half) for _ in range(2))
    # Shuffled, not drawn, so that every call has the same work.
    return [q, k, v, torch.linspace(shortest, capacity, batch).round().int()[torch.randperm(batch)]]


def flops(batch: int, q_heads: int, capacity: int, shortest: int) -> int:
    return 2 * batch * q_heads * (shortest + capacity) * HEAD_DIM


def bytes_moved(batch: int, q_heads: int, kv_heads: int, capacity: int, shortest: int) -> int:
    return 2 * batch * (kv_heads * (shortest + capacity) + 2 * q_heads) * HEAD_DIM


def pytorch_attention(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Callable[[], Tensor]:
    groups, mask = q.view(*k.shape[:2], -1, HEAD_DIM), in_use(k, lengths)
    return lambda: scaled_dot_product_attention(groups, k, v, mask)


BASELINES = [pytorch_attention]
