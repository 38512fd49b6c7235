import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.logsumexp(x, dim=1)


def get_inputs():
    return [torch.randn(211, 2500)]


def get_init_inputs():
    return []
