"""A product of fp8 matrices, with a scale for each 1 x 128 block of `a` and each 128 x 128 block of `b`."""

import torch

M = 1024
N = 1024
K = 2048
BLOCK = 128


class Model(torch.nn.Module):
    def forward(self, a, b, a_scales, b_scales):
        a = a.float() * a_scales.repeat_interleave(BLOCK, dim=1)
        b = b.float() * b_scales.repeat_interleave(BLOCK, dim=0).repeat_interleave(BLOCK, dim=1)
        return (a @ b.T).to(torch.bfloat16)


def get_inputs():
    a = (torch.randn(M, K) * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
    b = (torch.randn(N, K) * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
    a_scales = (torch.rand(M, K // BLOCK) + 0.5) / 64
    b_scales = (torch.rand(N // BLOCK, K // BLOCK) + 0.5) / 4096
    return [a, b, a_scales, b_scales]


def get_init_inputs():
    return []
