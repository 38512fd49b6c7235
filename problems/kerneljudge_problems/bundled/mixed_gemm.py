"""Half-precision matrix product with a single-precision bias and exact GELU.

X is (M, K) fp16, W is (K, N) fp16 and B is (N,) fp32, all contiguous and standard normal. Return
GELU(X @ W + B) as (M, N) fp16, using the erf form of GELU. Accumulate in fp32 to meet the tolerance.
The baseline is PyTorch in fp32, with its inputs converted before the clock starts.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import gelu

from kerneljudge_problems import Points, Problem, Tolerance

PROBLEM = Problem(
    entry="linear_gelu",
    cases=[{"M": 512, "N": 4096, "K": 4096}, {"M": 1024, "N": 4096, "K": 4096}],
    cpu_cases=[{"M": 64, "N": 128, "K": 128}, {"M": 128, "N": 128, "K": 128}],
    tolerance=Tolerance(rtol=1e-2, atol=5e-3),
    scoring=Points(full_speedup=3),
    min_own_share=0.5,
)


def linear_gelu(X: Tensor, W: Tensor, B: Tensor) -> Tensor:
    return gelu(X.float() @ W.float() + B).half()


def get_inputs(M: int, N: int, K: int) -> list[Tensor]:
    return [torch.randn(M, K, dtype=torch.half), torch.randn(K, N, dtype=torch.half), torch.randn(N)]


def flops(M: int, N: int, K: int) -> int:
    return 2 * M * N * K


def bytes_moved(M: int, N: int, K: int) -> int:
    return 2 * (M * K + K * N + M * N) + 4 * N


def pytorch_fp32(X: Tensor, W: Tensor, B: Tensor) -> Callable[[], Tensor]:
    X, W = X.float(), W.float()
    return lambda: gelu(X @ W + B).half()


def pytorch_fp16(X: Tensor, W: Tensor, B: Tensor) -> Callable[[], Tensor]:
    B = B.half()
    return lambda: gelu(torch.addmm(B, X, W))


BASELINES = [pytorch_fp32, pytorch_fp16]
