import torch


class Model(torch.nn.Module):
    def forward(self, x, target):
        return torch.nn.functional.smooth_l1_loss(x, target)


def get_inputs():
    return [torch.rand(301, 503), torch.rand(301, 503)]


def get_init_inputs():
    return []
