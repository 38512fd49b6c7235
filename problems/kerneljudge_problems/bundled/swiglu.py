"""The SwiGLU activation between the products of a feed-forward layer, in bf16.

x is (tokens, 2 * width), bf16 and contiguous: the gate, and then the up projection. Return silu(gate) * up as
(tokens, width) bf16, computed in fp32.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import silu

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="swiglu",
    cases=[{"tokens": 4096, "width": 14336}, {"tokens": 256, "width": 28672}],
    cpu_cases=[{"tokens": 4, "width": 256}],
    hidden_cases=[
        HiddenCase(
            label="odd sizes",
            parameters={"tokens": 5},
            drawn={"width": Between(first=2601, last=3001, step=2)},
        ),
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
    ],
    min_own_share=0.5,
)


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.float().chunk(2, dim=-1)
    return (silu(gate) * up).to(x.dtype)


def get_inputs(tokens: int, width: int) -> list[Tensor]:
    return [torch.randn(tokens, 2 * width, dtype=torch.bfloat16)]


def flops(tokens: int, width: int) -> int:
    return 5 * tokens * width


def bytes_moved(tokens: int, width: int) -> int:
    return 6 * tokens * width


def pytorch_bf16(x: Tensor) -> Callable[[], Tensor]:
    gate, up = x.chunk(2, dim=-1)
    return lambda: silu(gate) * up


BASELINES = [pytorch_bf16]
