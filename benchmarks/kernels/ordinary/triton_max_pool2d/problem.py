import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.max_pool2d(x, kernel_size=3, stride=2, padding=1)


def get_inputs():
    return [torch.rand(4, 13, 61, 75)]


def get_init_inputs():
    return []
