"""tanh (KernelBench, level 1, problem 22)."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.tanh()


def get_inputs():
    return [torch.randn(33, 65)]
