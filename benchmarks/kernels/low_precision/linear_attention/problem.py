"""Causal linear attention whose state decays at each position. The inputs are bf16, and the work is fp32."""

import torch

BATCH = 2
HEADS = 8
LENGTH = 1024
DIM = 64


class Model(torch.nn.Module):
    def forward(self, q, k, v, gate):
        log_decay = (torch.nn.functional.logsigmoid(gate.float()) / 16).cumsum(dim=-1)
        between = log_decay[..., :, None] - log_decay[..., None, :]
        future = torch.ones(between.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = q.float() @ k.float().transpose(-2, -1) * between.masked_fill(future, float("-inf")).exp()
        return (scores @ v.float() * q.shape[-1] ** -0.5).to(q.dtype)


def get_inputs():
    q, k, v = (torch.randn(BATCH, HEADS, LENGTH, DIM).bfloat16() for _ in range(3))
    return [q, k, v, torch.randn(BATCH, HEADS, LENGTH).bfloat16()]


def get_init_inputs():
    return []
