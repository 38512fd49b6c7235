"""Causal attention, with every step in bf16."""

import torch

BATCH = 2
HEADS = 8
LENGTH = 1024
DIM = 64


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        return scores.masked_fill(future, float("-inf")).softmax(dim=-1) @ v


def get_inputs():
    return [torch.randn(BATCH, HEADS, LENGTH, DIM).bfloat16() for _ in range(3)]


def get_init_inputs():
    return []
