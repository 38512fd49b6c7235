"""Adds to a bf16 residual in place, and returns the RMSNorm of the sum."""

import torch

ROWS = 1024
WIDTH = 3072


class Model(torch.nn.Module):
    def forward(self, x, residual, weight):
        residual += x
        hidden = residual.float()
        hidden = hidden * torch.rsqrt(hidden.pow(2).mean(dim=-1, keepdim=True) + 1e-6)
        return weight * hidden.to(x.dtype)


def get_inputs():
    x, residual = (torch.randn(ROWS, WIDTH).bfloat16() for _ in range(2))
    return [x, residual, (1 + torch.randn(WIDTH) / 4).bfloat16()]


def get_init_inputs():
    return []
