"""A linear layer with int8 activations and weights, their scales, a bias, and an fp16 result."""

import torch

M = 1024
N = 1024
K = 2048


class Model(torch.nn.Module):
    def forward(self, a, b, a_scales, b_scales, bias):
        a = (a * a_scales[:, None]).half()
        b = (b * b_scales[:, None]).half()
        return torch.nn.functional.linear(a, b, bias)


def get_inputs():
    a = torch.randint(-127, 128, (M, K), dtype=torch.int8)
    b = torch.randint(-127, 128, (N, K), dtype=torch.int8)
    return [a, b, (torch.rand(M) + 0.5) / 64, (torch.rand(N) + 0.5) / 4096, (torch.randn(N) / 16).half()]


def get_init_inputs():
    return []
