import torch


class Model(torch.nn.Module):
    def forward(self, x, scale):
        return torch.nn.functional.leaky_relu(x * scale[:, None, None], 0.01)


def get_inputs():
    return [torch.rand(5, 19, 37, 41), torch.rand(19)]


def get_init_inputs():
    return []
