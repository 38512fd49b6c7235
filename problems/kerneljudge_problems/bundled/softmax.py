"""Softmax over the last dimension, for attention scores and for a vocabulary, in bf16.

x is (rows, cols), bf16 and contiguous. Return its softmax in bf16, computed in fp32. Entries may be -inf, but
never a whole row.
"""

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="softmax",
    cases=[{"rows": 16384, "cols": 4096}, {"rows": 512, "cols": 128256}],
    cpu_cases=[{"rows": 4, "cols": 512}],
    hidden_cases=[
        HiddenCase(
            label="odd sizes",
            parameters={"rows": 3},
            drawn={"cols": Between(first=49301, last=51001, step=2)},
        ),
        HiddenCase(
            label="entries of -inf",
            parameters={"rows": 3, "cols": 12288},
            drawn={"masked": Between(first=8300, last=10000)},
        ),
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
    ],
    min_own_share=0.5,
)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, dim=-1)


def get_inputs(rows: int, cols: int, masked: int = 0) -> list[Tensor]:
    x = torch.randn(rows, cols, dtype=torch.bfloat16)
    x[:, :masked] = -torch.inf
    return [x]


def flops(rows: int, cols: int) -> int:
    return 5 * rows * cols


def bytes_moved(rows: int, cols: int) -> int:
    return 4 * rows * cols
