import torch


class Model(torch.nn.Module):
    def forward(self, x, bias):
        return torch.nn.functional.gelu(x + bias, approximate="tanh")


def get_inputs():
    return [torch.randn(301, 777), torch.randn(777)]


def get_init_inputs():
    return []
