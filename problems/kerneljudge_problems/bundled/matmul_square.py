"""The fp16 product of two square matrices, in four layouts.

Return A @ B as (M, N) fp16, accumulated in fp32. A is (M, K) and B is (K, N), uniform on [0, 1). `layout` has
a letter for each: `n` is contiguous, and `t` is the transposed view of a contiguous matrix.
"""

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem, Range, Sweep, Tolerance

PROBLEM = Problem(
    entry="matmul",
    cases=[
        {"M": 1024, "N": 1024, "K": 1024, "layout": "nn"},
        {"M": 8192, "N": 8192, "K": 8192, "layout": "nn"},
        {"M": 2048, "N": 2048, "K": 2048, "layout": "nt"},
        {"M": 5376, "N": 5376, "K": 5376, "layout": "nt"},
        {"M": 1536, "N": 1536, "K": 1536, "layout": "tn"},
        {"M": 6272, "N": 6272, "K": 6272, "layout": "tn"},
        {"M": 512, "N": 512, "K": 512, "layout": "tt"},
        {"M": 3968, "N": 3968, "K": 3968, "layout": "tt"},
    ],
    cpu_cases=[
        {"M": 128, "N": 128, "K": 128, "layout": "nn"},
        {"M": 128, "N": 128, "K": 128, "layout": "tt"},
    ],
    sweep=Sweep(
        first=512,
        last=8192,
        steps=17,
        multiple=128,
        cpu_sizes=[64, 128],
        ranges=[
            Range(label="nn", varied=["M", "N", "K"], parameters={"layout": "nn"}, gemm="nn"),
            Range(label="nt", varied=["M", "N", "K"], parameters={"layout": "nt"}, gemm="nt"),
            Range(label="tn", varied=["M", "N", "K"], parameters={"layout": "tn"}, gemm="tn"),
            Range(label="tt", varied=["M", "N", "K"], parameters={"layout": "tt"}, gemm="tt"),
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
            parameters={"layout": "nt"},
            drawn={
                "M": Between(first=195, last=253, step=2),
                "N": Between(first=131, last=191, step=2),
                "K": Between(first=195, last=253, step=2),
            },
        ),
    ],
    # Outputs lie close to K / 4, so the usual tolerance would accept sums of rows and columns.
    tolerance=Tolerance(rtol=2e-3, atol=5e-2),
    min_own_share=0.5,
)


def matmul(A: Tensor, B: Tensor) -> Tensor:
    return torch.matmul(A, B)


def get_inputs(M: int, N: int, K: int, layout: str) -> list[Tensor]:
    A, B = torch.rand(M, K, dtype=torch.half), torch.rand(K, N, dtype=torch.half)
    return [x if order == "n" else x.view(x.T.shape).T for order, x in zip(layout, (A, B), strict=True)]


def flops(M: int, N: int, K: int) -> int:
    return 2 * M * N * K


def bytes_moved(M: int, N: int, K: int) -> int:
    return 2 * (M * K + K * N + M * N)
