"""A bf16 matrix product with a long inner dimension."""

import torch

M = 256
N = 1024
K = 8208


class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b


def get_inputs():
    return [torch.randn(M, K).bfloat16(), torch.randn(K, N).bfloat16()]


def get_init_inputs():
    return []
