import torch


class Model(torch.nn.Module):
    def forward(self, x):
        gate, up = x.chunk(2, dim=1)
        return torch.nn.functional.silu(gate) * up


def get_inputs():
    return [torch.randn(203, 1400, dtype=torch.float16)]


def get_init_inputs():
    return []
