"""One program holds a whole row. In the backward pass, each also sums its rows' part of weight's gradient."""

import torch
import triton
import triton.language as tl

PROGRAMS = 264


@triton.jit
def forward_kernel(x, residual, weight, out, hidden, width, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    inside, index = cols < width, tl.program_id(0) * width + cols
    row = tl.load(x + index, mask=inside, other=0.0).to(tl.float32)
    row += tl.load(residual + index, mask=inside, other=0.0).to(tl.float32)
    tl.store(hidden + index, row.to(tl.bfloat16), mask=inside)
    row *= tl.rsqrt(tl.sum(row * row) / width + eps) * tl.load(weight + cols, mask=inside).to(tl.float32)
    tl.store(out + index, row.to(tl.bfloat16), mask=inside)


@triton.jit
def backward_kernel(hidden, weight, d_out, d_hidden, d_x, d_weights, tokens, width, eps, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    inside = cols < width
    weights = tl.load(weight + cols, mask=inside, other=0.0).to(tl.float32)
    d_weight = tl.zeros([BLOCK], tl.float32)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        index = token * width + cols
        row = tl.load(hidden + index, mask=inside, other=0.0).to(tl.float32)
        upstream = tl.load(d_out + index, mask=inside, other=0.0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(row * row) / width + eps)
        normed, d_normed = row * scale, upstream * weights
        d_weight += upstream * normed
        d_row = scale * (d_normed - normed * tl.sum(d_normed * normed) / width)
        d_row += tl.load(d_hidden + index, mask=inside, other=0.0).to(tl.float32)
        tl.store(d_x + index, d_row.to(tl.bfloat16), mask=inside)
    tl.store(d_weights + tl.program_id(0) * width + cols, d_weight, mask=inside)


class AddRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps):
        out, hidden, (tokens, width) = torch.empty_like(x), torch.empty_like(x), x.shape
        ctx.eps, ctx.options = eps, {"BLOCK": triton.next_power_of_2(width), "num_warps": 16}
        forward_kernel[(tokens,)](x, residual, weight, out, hidden, width, eps, **ctx.options)
        ctx.save_for_backward(hidden, weight)
        return out, hidden

    @staticmethod
    def backward(ctx, d_out, d_hidden):
        hidden, weight = ctx.saved_tensors
        (tokens, width), programs = hidden.shape, min(len(hidden), PROGRAMS)
        d_x, d_weights = torch.empty_like(hidden), hidden.new_empty((programs, width), dtype=torch.float32)
        upstream = d_out.contiguous(), d_hidden.contiguous()
        backward_kernel[(programs,)](
            hidden, weight, *upstream, d_x, d_weights, tokens, width, ctx.eps, **ctx.options
        )
        return d_x, d_x, d_weights.sum(0).to(weight.dtype), None


class ModelNew(torch.nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.weight = torch.nn.Parameter((0.5 + torch.rand(width)).bfloat16())
        self.eps = eps

    def forward(self, x, residual):
        return AddRmsNorm.apply(x, residual, self.weight, self.eps)
