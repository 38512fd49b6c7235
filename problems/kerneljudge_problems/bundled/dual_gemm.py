"""Two independent fp16 matrix products, a large and a small one, from one call.

Return (A1 @ B1, A2 @ B2) in fp16, accumulated in fp32. Each A is (M, K) and each B is (K, N), contiguous and
standard normal. One launch can give the small product the multiprocessors that the large one leaves idle.
"""

import torch
from torch import Tensor

from kerneljudge_problems import Between, HiddenCase, Problem

PROBLEM = Problem(
    entry="dual_gemm",
    cases=[
        {"M1": 4096, "N1": 4096, "K1": 512, "M2": 512, "N2": 512, "K2": 64},
        {"M1": 4096, "N1": 4096, "K1": 128, "M2": 1024, "N2": 256, "K2": 64},
        {"M1": 8192, "N1": 1024, "K1": 256, "M2": 512, "N2": 512, "K2": 128},
        {"M1": 1024, "N1": 8192, "K1": 256, "M2": 512, "N2": 512, "K2": 64},
        {"M1": 4032, "N1": 4096, "K1": 128, "M2": 512, "N2": 512, "K2": 64},
        {"M1": 4096, "N1": 4096, "K1": 32, "M2": 512, "N2": 512, "K2": 32},
    ],
    cpu_cases=[{"M1": 256, "N1": 128, "K1": 64, "M2": 128, "N2": 128, "K2": 32}],
    hidden_cases=[
        HiddenCase(
            label="a K that is no multiple of 32",
            drawn={"K1": Between(first=136, last=264, step=16), "K2": Between(first=40, last=104, step=16)},
        ),
        HiddenCase(
            label="a second product larger than the first",
            parameters={"M1": 128, "N1": 128, "M2": 384, "N2": 256},
        ),
    ],
    min_own_share=0.5,
)


def dual_gemm(A1: Tensor, B1: Tensor, A2: Tensor, B2: Tensor) -> tuple[Tensor, Tensor]:
    return torch.matmul(A1, B1), torch.matmul(A2, B2)


def get_inputs(M1: int, N1: int, K1: int, M2: int, N2: int, K2: int) -> list[Tensor]:
    return [torch.randn(shape, dtype=torch.half) for shape in [(M1, K1), (K1, N1), (M2, K2), (K2, N2)]]


def flops(M1: int, N1: int, K1: int, M2: int, N2: int, K2: int) -> int:
    return 2 * (M1 * N1 * K1 + M2 * N2 * K2)


def bytes_moved(M1: int, N1: int, K1: int, M2: int, N2: int, K2: int) -> int:
    return 2 * (M1 * K1 + K1 * N1 + M1 * N1 + M2 * K2 + K2 * N2 + M2 * N2)
