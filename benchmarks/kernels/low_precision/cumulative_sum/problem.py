"""The cumulative sum of each bf16 row."""

import torch

ROWS = 512
LENGTH = 4096


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.cumsum(x, dim=1)


def get_inputs():
    return [torch.randn(ROWS, LENGTH).bfloat16()]


def get_init_inputs():
    return []
