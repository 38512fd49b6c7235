import torch
import triton
import triton.language as tl


@triton.jit
def momentum_step(weights_ptr, velocity_ptr, gradient_ptr, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = index < n
    weights = tl.load(weights_ptr + index, mask=mask)
    velocity = tl.load(velocity_ptr + index, mask=mask)
    gradient = tl.load(gradient_ptr + index, mask=mask)
    velocity = 0.9 * velocity + gradient + 0.01 * weights
    tl.store(velocity_ptr + index, velocity, mask=mask)
    tl.store(weights_ptr + index, weights - 0.1 * velocity, mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, weights, velocity, gradient):
        n = weights.numel()
        momentum_step[(triton.cdiv(n, 1024),)](weights, velocity, gradient, n, BLOCK=1024)
        return weights
