"""relu (KernelBench, level 1, problem 19)."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()


def get_inputs():
    return [torch.randn(33, 65)]
