"""The fp16 products of a transformer's layers: 2,048 tokens, and a width of 8,192 on one side.

Return A @ B as (M, N) fp16, accumulated in fp32. A is (M, K) and B is (K, N), contiguous and uniform on
[0, 1).
"""

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem, Range, Sweep, Tolerance

PROBLEM = Problem(
    entry="matmul",
    cases=[
        {"M": 2048, "N": 8192, "K": 8192},
        {"M": 2048, "N": 1024, "K": 8192},
        {"M": 2048, "N": 2432, "K": 8192},
        {"M": 2048, "N": 4352, "K": 8192},
        {"M": 2048, "N": 8192, "K": 512},
        {"M": 2048, "N": 8192, "K": 2048},
        {"M": 2048, "N": 8192, "K": 3968},
        {"M": 2048, "N": 8192, "K": 6272},
    ],
    cpu_cases=[{"M": 64, "N": 128, "K": 256}],
    sweep=Sweep(
        first=512,
        last=8192,
        steps=33,
        multiple=128,
        cpu_sizes=[64, 128],
        ranges=[
            Range(label="K = 8192", varied=["N"], gemm="nn"),
            Range(label="N = 8192", varied=["K"], gemm="nn"),
        ],
    ),
    hidden_cases=[
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
        HiddenCase(
            label="a K that is no multiple of 32",
            parameters={"M": 256, "N": 256},
            drawn={"K": Between(first=272, last=464, step=32)},
        ),
        HiddenCase(
            label="odd sizes",
            drawn={
                "M": Between(first=131, last=191, step=2),
                "N": Between(first=259, last=319, step=2),
                "K": Between(first=137, last=191, step=2),
            },
        ),
    ],
    # Outputs lie close to K / 4, so the usual tolerance would accept sums of rows and columns.
    tolerance=Tolerance(rtol=2e-3, atol=5e-2),
    min_own_share=0.5,
)


def matmul(A: Tensor, B: Tensor) -> Tensor:
    return torch.matmul(A, B)


def get_inputs(M: int, N: int, K: int) -> list[Tensor]:
    return [torch.rand(M, K, dtype=torch.half), torch.rand(K, N, dtype=torch.half)]


def flops(M: int, N: int, K: int) -> int:
    return 2 * M * N * K


def bytes_moved(M: int, N: int, K: int) -> int:
    return 2 * (M * K + K * N + M * N)
