"""The largest bf16 scores of each row, in descending order, and their indices. Ties are common."""

import torch

ROWS = 8192
WIDTH = 1024
K = 32


class Model(torch.nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, scores):
        values, indices = torch.topk(scores, self.k, dim=1)
        return values, indices


def get_inputs():
    return [torch.randn(ROWS, WIDTH).bfloat16()]


def get_init_inputs():
    return [K]
