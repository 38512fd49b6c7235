"""Quantises fp16 weights to 4 bits, with a scale and a minimum for each group, and packs two to a byte."""

import torch

ROWS = 1024
WIDTH = 4096
GROUP = 128


class Model(torch.nn.Module):
    def forward(self, weight):
        groups = weight.float().view(weight.shape[0], -1, GROUP)
        minima = groups.amin(dim=2)
        scales = (groups.amax(dim=2) - minima).clamp(min=1e-10) / 15
        codes = ((groups - minima[:, :, None]) / scales[:, :, None]).round().clamp(0, 15)
        codes = codes.to(torch.uint8).view(weight.shape)
        return codes[:, 0::2] | (codes[:, 1::2] << 4), scales.half(), minima.half()


def get_inputs():
    return [torch.randn(ROWS, WIDTH).half()]


def get_init_inputs():
    return []
