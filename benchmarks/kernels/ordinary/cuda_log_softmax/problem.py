import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.log_softmax(x, dim=1)


def get_inputs():
    return [torch.randn(600, 1111)]


def get_init_inputs():
    return []
