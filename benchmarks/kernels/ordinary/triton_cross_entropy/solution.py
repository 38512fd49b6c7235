import torch
import triton
import triton.language as tl


@triton.jit
def cross_entropy(logits_ptr, targets_ptr, losses_ptr, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    logits = tl.load(logits_ptr + row * classes + column, mask=column < classes, other=-float("inf"))
    largest = tl.max(logits, axis=0)
    total = tl.sum(tl.exp(logits - largest), axis=0)
    target = tl.load(targets_ptr + row)
    chosen = tl.load(logits_ptr + row * classes + target)
    tl.store(losses_ptr + row, largest - chosen + tl.log(total))


class ModelNew(torch.nn.Module):
    def forward(self, logits, targets):
        rows, classes = logits.shape
        losses = torch.empty(rows, device=logits.device)
        cross_entropy[(rows,)](logits, targets, losses, classes, BLOCK=triton.next_power_of_2(classes))
        return losses.mean()
