"""Quantises bf16 rows to int8, with a scale for each row."""

import torch

ROWS = 1024
WIDTH = 4096


class Model(torch.nn.Module):
    def forward(self, x):
        x = x.float()
        scales = x.abs().amax(dim=1, keepdim=True).clamp(min=1e-10) / 127
        return (x / scales).round().clamp(-127, 127).to(torch.int8), scales


def get_inputs():
    return [torch.randn(ROWS, WIDTH).bfloat16()]


def get_init_inputs():
    return []
