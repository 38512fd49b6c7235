import torch
import triton
import triton.language as tl


@triton.jit
def linear_relu(x_ptr, weight_ptr, bias_ptr, out_ptr, M, N, K, BLOCK: tl.constexpr, STEP: tl.constexpr):
    m = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    n = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), dtype=tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        x = tl.load(x_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        weight = tl.load(weight_ptr + n * K + k[:, None], mask=(n < N) & (k[:, None] < K), other=0.0)
        acc += tl.dot(x, weight, input_precision="ieee")
    bias = tl.load(bias_ptr + n, mask=n < N)
    tl.store(out_ptr + m * N + n, tl.maximum(acc + bias, 0.0), mask=(m < M) & (n < N))


class ModelNew(torch.nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features)

    def forward(self, x):
        (M, K), N = x.shape, self.linear.out_features
        out = torch.empty(M, N, device=x.device)
        grid = (triton.cdiv(M, 32), triton.cdiv(N, 32))
        linear_relu[grid](x, self.linear.weight, self.linear.bias, out, M, N, K, BLOCK=32, STEP=16)
        return out
