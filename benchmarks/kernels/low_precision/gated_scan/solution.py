"""An associative scan of each chunk in fp32, with a carry between chunks. Tiles divide the sizes."""

import torch
import triton
import triton.language as tl


@triton.jit
def compose(first_keep, first_update, second_keep, second_update):
    return first_keep * second_keep, first_update * second_keep + second_update


@triton.jit
def scan(x, gate, out, LENGTH: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr, BLOCK: tl.constexpr):
    steps = tl.arange(0, CHUNK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    carry = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, LENGTH, CHUNK):
        tile = (tl.program_id(0) * LENGTH + start + steps) * WIDTH + columns
        keep = tl.sigmoid(tl.load(gate + tile).to(tl.float32))
        update = (1 - keep) * tl.load(x + tile).to(tl.float32)
        kept, states = tl.associative_scan((keep, update), 0, compose)
        states += kept * carry[None, :]
        tl.store(out + tile, states.to(tl.bfloat16))
        carry = tl.sum(tl.where(steps == CHUNK - 1, states, 0.0), 0)


class ModelNew(torch.nn.Module):
    def forward(self, x, gate):
        batch, length, width = x.shape
        out = torch.empty_like(x)
        scan[(batch, width // 32)](x, gate, out, length, width, CHUNK=64, BLOCK=32)
        return out
