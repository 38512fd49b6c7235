import torch
import triton
import triton.language as tl


@triton.jit
def rotary(x_ptr, cos_ptr, sin_ptr, out_ptr, length, half, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(0)
    position = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    pair = tl.arange(0, BLOCK)[None, :]
    mask = (position < length) & (pair < half)
    cos = tl.load(cos_ptr + position * half + pair, mask=mask)
    sin = tl.load(sin_ptr + position * half + pair, mask=mask)
    index = (head * length + position) * 2 * half + pair
    first = tl.load(x_ptr + index, mask=mask)
    second = tl.load(x_ptr + index + half, mask=mask)
    tl.store(out_ptr + index, first * cos - second * sin, mask=mask)
    tl.store(out_ptr + index + half, second * cos + first * sin, mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, x, cos, sin):
        length, half = cos.shape
        out = torch.empty_like(x)
        grid = (x.shape[0] * x.shape[1], triton.cdiv(length, 16))
        rotary[grid](x, cos, sin, out, length, half, ROWS=16, BLOCK=triton.next_power_of_2(half))
        return out
