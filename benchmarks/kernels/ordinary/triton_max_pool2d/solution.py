import torch
import triton
import triton.language as tl


@triton.jit
def max_pool(x_ptr, out_ptr, height, width, out_height, out_width, BLOCK: tl.constexpr):
    plane = tl.program_id(0)
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask = index < out_height * out_width
    top = (index // out_width) * 2 - 1
    left = (index % out_width) * 2 - 1
    best = tl.full((BLOCK,), -float("inf"), tl.float32)
    for i in range(3):
        for j in range(3):
            row = top + i
            column = left + j
            inside = mask & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            x = tl.load(x_ptr + (plane * height + row) * width + column, mask=inside, other=-float("inf"))
            best = tl.maximum(best, x)
    tl.store(out_ptr + plane * out_height * out_width + index, best, mask=mask)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        batches, channels, height, width = x.shape
        out_height, out_width = (height + 1) // 2, (width + 1) // 2
        out = torch.empty(batches, channels, out_height, out_width, device=x.device)
        grid = (batches * channels, triton.cdiv(out_height * out_width, 512))
        max_pool[grid](x, out, height, width, out_height, out_width, BLOCK=512)
        return out
