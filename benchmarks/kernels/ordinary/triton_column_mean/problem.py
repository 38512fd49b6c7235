import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.mean(dim=0)


def get_inputs():
    return [torch.rand(1500, 333)]


def get_init_inputs():
    return []
