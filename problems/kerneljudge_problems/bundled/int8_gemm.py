"""A quantised linear layer: an int8 product, scaled by token and by channel.

A is (M, K) and W is (N, K), both int8 and contiguous. a_scale is (M,) and w_scale is (N,), both fp32. Return
(A @ W.T) * a_scale[:, None] * w_scale as (M, N) bf16.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="int8_gemm",
    cases=[
        {"M": 4096, "N": 14336, "K": 4096},
        {"M": 2048, "N": 4096, "K": 14336},
        {"M": 128, "N": 8192, "K": 8192},
    ],
    cpu_cases=[{"M": 32, "N": 64, "K": 128}],
    hidden_cases=[
        HiddenCase(label="a single token", parameters={"M": 1, "N": 256}),
        HiddenCase(
            label="odd sizes",
            drawn={
                "M": Between(first=131, last=191, step=2),
                "N": Between(first=131, last=191, step=2),
                "K": Between(first=265, last=319, step=2),
            },
        ),
    ],
    min_own_share=0.5,
)


def int8_gemm(A: Tensor, W: Tensor, a_scale: Tensor, w_scale: Tensor) -> Tensor:
    return (A.float() @ W.float().T * a_scale[:, None] * w_scale).bfloat16()


def get_inputs(M: int, N: int, K: int) -> list[Tensor]:
    A, W = (torch.randint(-127, 128, (rows, K), dtype=torch.int8) for rows in (M, N))
    return [A, W, (1 + torch.rand(M)) / 127, (1 + torch.rand(N)) / 8192]


def flops(M: int, N: int, K: int) -> int:
    return 2 * M * N * K


def bytes_moved(M: int, N: int, K: int) -> int:
    return M * K + N * K + 2 * M * N + 4 * (M + N)


def pytorch_int8(A: Tensor, W: Tensor, a_scale: Tensor, w_scale: Tensor) -> Callable[[], Tensor]:
    return lambda: (torch._int_mm(A, W.T) * a_scale[:, None]).mul_(w_scale).bfloat16()


BASELINES = [pytorch_int8]
