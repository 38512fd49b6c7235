import torch


class Model(torch.nn.Module):
    def forward(self, a, b):
        return torch.bmm(a, b)


def get_inputs():
    return [torch.randn(5, 150, 200, dtype=torch.float16), torch.randn(5, 200, 120, dtype=torch.float16)]


def get_init_inputs():
    return []
