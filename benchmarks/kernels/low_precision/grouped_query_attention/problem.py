"""Attention on fp16 inputs, computed in fp32. Several query heads share each head of keys and values."""

import torch

BATCH = 2
HEADS = 16
KV_HEADS = 4
QUERIES = 256
KEYS = 2048
DIM = 128


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        group = q.shape[1] // k.shape[1]
        k = k.float().repeat_interleave(group, dim=1)
        v = v.float().repeat_interleave(group, dim=1)
        scores = q.float() @ k.transpose(-2, -1) * q.shape[-1] ** -0.5
        return (scores.softmax(dim=-1) @ v).to(q.dtype)


def get_inputs():
    q = torch.randn(BATCH, HEADS, QUERIES, DIM).half()
    return [q, *(torch.randn(BATCH, KV_HEADS, KEYS, DIM).half() for _ in range(2))]


def get_init_inputs():
    return []
