"""3x3 convolution, ReLU, then a bias for each channel, in fp32.

The convolution has no padding and has a bias of its own. The second bias is added after the ReLU.
"""

import torch
from torch import Tensor, nn

from kerneljudge_problems import Problem

PROBLEM = Problem(
    cases=[{"batch": 128, "size": 32}],
    cpu_cases=[{"batch": 2, "size": 12}],
)


class Model(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, bias_shape: tuple[int, ...]):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        self.bias = nn.Parameter(torch.randn(bias_shape))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.conv(x)) + self.bias


def get_init_inputs() -> list[object]:
    return [3, 16, 3, (16, 1, 1)]


def get_inputs(batch: int, size: int) -> list[Tensor]:
    return [torch.randn(batch, 3, size, size)]


def flops(batch: int, size: int) -> int:
    return batch * 16 * (size - 2) ** 2 * (2 * 3 * 3 * 3 + 3)


def bytes_moved(batch: int, size: int) -> int:
    return 4 * (batch * 3 * size**2 + batch * 16 * (size - 2) ** 2 + 16 * (3 * 3 * 3 + 2))
