"""A product of bf16 activations and packed int4 weights, with a scale and a zero point for each group."""

import torch

M = 512
N = 2048
K = 2048
GROUP = 128


class Model(torch.nn.Module):
    def forward(self, x, packed, scales, zeros):
        codes = torch.stack([packed & 15, packed >> 4], dim=1).flatten(0, 1)
        centred = codes.float() - zeros.float().repeat_interleave(GROUP, dim=0)
        weight = centred * scales.float().repeat_interleave(GROUP, dim=0)
        return (x.float() @ weight).to(x.dtype)


def get_inputs():
    packed = torch.randint(0, 256, (K // 2, N), dtype=torch.uint8)
    scales = ((torch.rand(K // GROUP, N) + 0.5) / 256).bfloat16()
    zeros = torch.randint(6, 10, (K // GROUP, N), dtype=torch.uint8)
    return [torch.randn(M, K).bfloat16(), packed, scales, zeros]


def get_init_inputs():
    return []
