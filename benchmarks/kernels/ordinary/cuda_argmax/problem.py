import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.argmax(x, dim=1)


def get_inputs():
    return [torch.randn(900, 1001)]


def get_init_inputs():
    return []
