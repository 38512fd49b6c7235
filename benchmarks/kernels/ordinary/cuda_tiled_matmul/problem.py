import torch


class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b


def get_inputs():
    return [torch.rand(410, 300), torch.rand(300, 350)]


def get_init_inputs():
    return []
