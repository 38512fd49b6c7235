import torch


class Model(torch.nn.Module):
    def forward(self, x, cos, sin):
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def get_inputs():
    angles = torch.outer(torch.arange(100.0), 10000.0 ** (-torch.arange(40.0) / 40))
    return [torch.randn(3, 6, 100, 80), angles.cos(), angles.sin()]


def get_init_inputs():
    return []
