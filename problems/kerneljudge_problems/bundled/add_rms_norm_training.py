"""A residual addition and RMSNorm in bf16, with their backward pass.

x and residual are (tokens, width) and weight is (width,), all bf16 and contiguous. With hidden = x + residual
in fp32, return hidden / sqrt(mean(hidden * hidden) + eps) * weight and hidden, both in bf16. Both outputs get
a gradient, and x, residual and weight need one.
"""

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    backward=True,
    cases=[{"tokens": 16384, "width": 4096}, {"tokens": 4096, "width": 7168}],
    cpu_cases=[{"tokens": 4, "width": 256}],
    hidden_cases=[
        HiddenCase(
            label="odd sizes",
            parameters={"tokens": 7},
            drawn={"width": Between(first=2601, last=3001, step=2)},
        ),
        HiddenCase(label="another eps", parameters={"tokens": 8, "eps": 0.25}),
    ],
    min_own_share=0.5,
)


class Model(torch.nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter((0.5 + torch.rand(width)).bfloat16())
        self.eps = eps

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        hidden = x.float() + residual.float()
        normed = hidden * torch.rsqrt(hidden.square().mean(-1, keepdim=True) + self.eps)
        return (normed * self.weight.float()).to(x.dtype), hidden.to(x.dtype)


def get_init_inputs(width: int, eps: float = 1e-5) -> list[object]:
    return [width, eps]


def get_inputs(tokens: int, width: int) -> list[Tensor]:
    # Each token has a scale of its own, or leaving out the norm would be nearly right.
    scales = 0.25 + torch.rand(tokens, 1)
    return [(torch.randn(tokens, width) * scales).bfloat16().requires_grad_() for _ in range(2)]


def flops(tokens: int, width: int) -> int:
    return 15 * tokens * width


def bytes_moved(tokens: int, width: int) -> int:
    return 2 * (8 * tokens * width + 3 * width)
