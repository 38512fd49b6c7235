"""Keeps the logits in fp32, so it may choose another expert where two round to the same bf16 value.

Tiles divide the tokens and the hidden size, and one tile holds all the experts.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def route(
    x, weight, out, HIDDEN: tl.constexpr, EXPERTS: tl.constexpr, CHOSEN: tl.constexpr, BLOCK: tl.constexpr
):
    tokens = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    experts = tl.arange(0, BLOCK)[None, :]
    exists = experts < EXPERTS
    logits = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, HIDDEN, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(x + tokens * HIDDEN + inner[None, :])
        right = tl.load(weight + experts * HIDDEN + inner[:, None], mask=exists, other=0.0)
        logits = tl.dot(left, right, logits)

    remaining = tl.where(exists, logits, float("-inf"))
    chosen = tl.full((BLOCK, BLOCK), float("-inf"), tl.float32)
    for _ in tl.static_range(CHOSEN):
        is_best = experts == tl.argmax(remaining, 1)[:, None]
        chosen = tl.where(is_best, logits, chosen)
        remaining = tl.where(is_best, float("-inf"), remaining)
    gates = tl.exp(chosen - tl.max(chosen, 1)[:, None])
    gates /= tl.sum(gates, 1)[:, None]
    tl.store(out + tokens * EXPERTS + experts, gates.to(tl.bfloat16), mask=exists)


class ModelNew(torch.nn.Module):
    def __init__(self, chosen):
        super().__init__()
        self.chosen = chosen

    def forward(self, x, weight):
        (tokens, hidden), experts = x.shape, weight.shape[0]
        out = x.new_empty((tokens, experts))
        route[(tokens // 64,)](x, weight, out, hidden, experts, self.chosen, BLOCK=64)
        return out
