"""Takes the maximum K times. The highest index wins a tie. The width is a power of two."""

import torch
import triton
import triton.language as tl


@triton.jit
def top_k(scores, values, indices, WIDTH: tl.constexpr, K: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, WIDTH)
    given = tl.load(scores + row * WIDTH + columns).to(tl.float32)
    remaining = given
    for rank in range(K):
        best = tl.max(remaining, 0)
        index = tl.max(tl.where(remaining == best, columns, 0), 0)
        tl.store(values + row * K + rank, best.to(tl.bfloat16))
        tl.store(indices + row * K + rank, index)
        remaining = tl.where(columns == index, float("-inf"), remaining)


class ModelNew(torch.nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, scores):
        rows, width = scores.shape
        values = scores.new_empty((rows, self.k))
        indices = scores.new_empty((rows, self.k), dtype=torch.int64)
        top_k[(rows,)](scores, values, indices, width, self.k)
        return values, indices
