"""Adds each bf16 row to the row of the result that its index names. On a GPU, the order is not fixed."""

import torch

ROWS = 50000
WIDTH = 256
SEGMENTS = 4096


class Model(torch.nn.Module):
    def __init__(self, segments):
        super().__init__()
        self.segments = segments

    def forward(self, x, index):
        return x.new_zeros((self.segments, x.shape[1])).index_add_(0, index, x)


def get_inputs():
    return [torch.randn(ROWS, WIDTH).bfloat16(), torch.randint(0, SEGMENTS, (ROWS,))]


def get_init_inputs():
    return [SEGMENTS]
