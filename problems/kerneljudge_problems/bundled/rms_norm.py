"""RMSNorm over the last dimension, in bf16.

x is (tokens, width) and weight is (width,), both bf16 and contiguous. Return
x / sqrt(mean(x * x) + eps) * weight in bf16, computed in fp32.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="rms_norm",
    cases=[{"tokens": 16384, "width": 4096}, {"tokens": 8192, "width": 7168}, {"tokens": 128, "width": 8192}],
    cpu_cases=[{"tokens": 4, "width": 256}],
    hidden_cases=[
        HiddenCase(
            label="odd sizes",
            parameters={"tokens": 7},
            drawn={"width": Between(first=2601, last=3001, step=2)},
        ),
        HiddenCase(label="another eps", parameters={"tokens": 8, "eps": 0.25}),
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
    ],
    min_own_share=0.5,
)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight.float()).to(x.dtype)


def get_inputs(tokens: int, width: int, eps: float = 1e-5) -> list[object]:
    # Each token has a scale of its own, or leaving out the norm would be nearly right.
    x = torch.randn(tokens, width) * (0.5 + 2 * torch.rand(tokens, 1))
    return [x.bfloat16(), (0.5 + torch.rand(width)).bfloat16(), eps]


def flops(tokens: int, width: int) -> int:
    return 4 * tokens * width


def bytes_moved(tokens: int, width: int) -> int:
    return 2 * (2 * tokens * width + width)


def pytorch_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Callable[[], Tensor]:
    return lambda: torch.nn.functional.rms_norm(x, list(weight.shape), weight, eps)


BASELINES = [pytorch_rms_norm]
