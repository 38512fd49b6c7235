"""A product of fp8 matrices, with a scale for each row and column of the bf16 result."""

import torch

M = 1024
N = 1024
K = 4096


class Model(torch.nn.Module):
    def forward(self, a, b, a_scales, b_scales):
        product = a.float() @ b.float().T
        return (product * a_scales[:, None] * b_scales[None, :]).to(torch.bfloat16)


def get_inputs():
    a = (torch.randn(M, K) * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
    b = (torch.randn(N, K) * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
    return [a, b, (torch.rand(M) + 0.5) / 64, (torch.rand(N) + 0.5) / 4096]


def get_init_inputs():
    return []
