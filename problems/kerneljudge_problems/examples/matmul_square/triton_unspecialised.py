"""What Triton's specialisation is worth: a right kernel that is denied it.

Triton compiles a kernel anew for each pattern of pointers that are 16-byte aligned and integers that are
divisible by 16. Only where it knows both can it load 16 bytes at once and pipeline the loads. Take either
list out of UNKNOWN, or both, and compare the times.
"""

import triton
import triton.language as tl

POINTERS = ["a", "b", "c"]
SIZES = ["M", "N", "K", "a_row", "a_col", "b_row", "b_col"]
UNKNOWN = POINTERS + SIZES


@triton.jit(do_not_specialize_on_alignment=UNKNOWN)
def matmul_kernel(a, b, c, M, N, K, a_row, a_col, b_row, b_col, TILE: tl.constexpr, STEP: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, STEP)
    a += i * a_row + k[None, :] * a_col
    b += k[:, None] * b_row + j * b_col
    total = tl.zeros((TILE, TILE), dtype=tl.float32)
    for done in range(0, K, STEP):
        from_a = tl.load(a + done * a_col, mask=(i < M) & (k[None, :] < K - done), other=0.0)
        from_b = tl.load(b + done * b_row, mask=(k[:, None] < K - done) & (j < N), other=0.0)
        total = tl.dot(from_a, from_b, total)
    tl.store(c + i * N + j, total.to(tl.float16), mask=(i < M) & (j < N))


def matmul(A, B):
    C = A.new_empty((len(A), B.shape[1]))
    grid = tuple(triton.cdiv(size, 128) for size in C.shape)
    matmul_kernel[grid](A, B, C, *C.shape, len(B), *A.stride(), *B.stride(), TILE=128, STEP=64, num_warps=8)
    return C
