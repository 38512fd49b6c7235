"""A tiled product for any strides, autotuned for each size and layout."""

import triton
import triton.language as tl

TILES = [
    triton.Config({"BM": 128, "BN": 256, "BK": 64}, num_warps=8, num_stages=3),
    triton.Config({"BM": 64, "BN": 128, "BK": 64}, num_warps=4, num_stages=4),
]


@triton.autotune(TILES, key=["M", "N", "K", "a_row", "b_row"])
@triton.jit
def matmul_kernel(
    a, b, c, M, N, K, a_row, a_col, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    # Tiles are taken in bands of eight rows, so that those which run together share inputs in the cache.
    down, across = tl.cdiv(M, BM), tl.cdiv(N, BN)
    row, col = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, down, across, 8)
    rows, cols = row * BM + tl.arange(0, BM)[:, None], col * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + rows * a_row + k[None, :] * a_col, mask=(rows < M) & (k[None, :] < K), other=0.0)
        right = tl.load(b + k[:, None] * b_row + cols * b_col, mask=(k[:, None] < K) & (cols < N), other=0.0)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows * N + cols, acc.to(tl.float16), mask=(rows < M) & (cols < N))


def matmul(A, B):
    (M, K), N = A.shape, B.shape[1]
    C = A.new_empty((M, N))

    def grid(tile):
        return (triton.cdiv(M, tile["BM"]) * triton.cdiv(N, tile["BN"]),)

    matmul_kernel[grid](A, B, C, M, N, K, *A.stride(), *B.stride())
    return C
