"""Both products in one launch: the first programs take the tiles of one, and the rest those of the other."""

import triton
import triton.language as tl


@triton.jit
def dual_gemm_kernel(
    a, b, c, M, N, K, a2, b2, c2, M2, N2, K2, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    tile, first_tiles = tl.program_id(0), tl.cdiv(M, BM) * tl.cdiv(N, BN)
    if tile >= first_tiles:  # One loop serves both, or each would have shared memory of its own.
        a, b, c, M, N, K, tile = a2, b2, c2, M2, N2, K2, tile - first_tiles
    across = tl.cdiv(N, BN)
    rows = tile // across * BM + tl.arange(0, BM)[:, None]
    cols = tile % across * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * N + cols, mask=(k[:, None] < K) & (cols < N), other=0.0)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows * N + cols, acc.to(tl.float16), mask=(rows < M) & (cols < N))


def dual_gemm(A1, B1, A2, B2):
    arguments, outputs, tiles = [], [], 0
    for A, B in ((A1, B1), (A2, B2)):
        (M, K), N = A.shape, B.shape[1]
        outputs.append(A.new_empty((M, N)))
        arguments += [A, B, outputs[-1], M, N, K]
        tiles += triton.cdiv(M, 128) * triton.cdiv(N, 128)
    dual_gemm_kernel[(tiles,)](*arguments, BM=128, BN=128, BK=32, num_warps=4, num_stages=4)
    return tuple(outputs)
