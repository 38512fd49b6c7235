import torch
import triton
import triton.language as tl


@triton.jit
def batched_matmul(a_ptr, b_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr, STEP: tl.constexpr):
    batch = tl.program_id(2)
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    k = tl.arange(0, STEP)
    a_tile = a_ptr + batch * M * K + m * K + k[None, :]
    b_tile = b_ptr + batch * K * N + k[:, None] * N + n
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for start in range(0, K, STEP):
        a = tl.load(a_tile, mask=(m < M) & (k[None, :] < K - start), other=0.0)
        b = tl.load(b_tile, mask=(k[:, None] < K - start) & (n < N), other=0.0)
        acc += tl.dot(a, b)
        a_tile += STEP
        b_tile += STEP * N
    tl.store(out_ptr + batch * M * N + m * N + n, acc.to(tl.float16), mask=(m < M) & (n < N))


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        (batches, M, K), N = a.shape, b.shape[2]
        out = torch.empty(batches, M, N, dtype=a.dtype, device=a.device)
        grid = (triton.cdiv(M, 64), triton.cdiv(N, 64), batches)
        batched_matmul[grid](a, b, out, M, N, K, BLOCK=64, STEP=32)
        return out
