"""Direct convolution: each program computes a block of outputs, with the ReLU and both biases fused."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def conv_kernel(
    x, weight, conv_bias, bias, out, total, H, W,
    CIN: tl.constexpr, COUT: tl.constexpr, R: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < total
    out_h, out_w = H - R + 1, W - R + 1
    col, row = index % out_w, index // out_w % out_h
    channel, image = index // (out_w * out_h) % COUT, index // (out_w * out_h * COUT)
    acc = tl.load(conv_bias + channel)
    for tap in tl.static_range(CIN * R * R):
        pixel = ((image * CIN + tap // (R * R)) * H + row + tap // R % R) * W + col + tap % R
        acc += tl.load(x + pixel, mask=inside, other=0.0) * tl.load(weight + channel * CIN * R * R + tap)
    tl.store(out + index, tl.maximum(acc, 0.0) + tl.load(bias + channel), mask=inside)


class ModelNew(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size, bias_shape):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size)
        self.bias = nn.Parameter(torch.randn(bias_shape))

    def forward(self, x):
        (batch, cin, height, width), (cout, _, r, _) = x.shape, self.conv.weight.shape
        out = x.new_empty((batch, cout, height - r + 1, width - r + 1))
        tensors = (x.contiguous(), self.conv.weight, self.conv.bias, self.bias, out)
        conv_kernel[(triton.cdiv(out.numel(), 1024),)](
            *tensors, out.numel(), height, width, cin, cout, r, 1024
        )
        return out
