"""Quantises bf16 rows to fp8, with a scale for each block of 128 values."""

import torch

ROWS = 1024
WIDTH = 4096
BLOCK = 128


class Model(torch.nn.Module):
    def forward(self, x):
        blocks = x.float().view(x.shape[0], -1, BLOCK)
        scales = blocks.abs().amax(dim=2).clamp(min=1e-10) / 448
        quantised = (blocks / scales[:, :, None]).clamp(-448, 448).to(torch.float8_e4m3fn)
        return quantised.view(x.shape), scales


def get_inputs():
    return [torch.randn(ROWS, WIDTH).bfloat16()]


def get_init_inputs():
    return []
