"""One pass over each token's logits, with a running maximum. No probability is stored."""

import torch
import triton
import triton.language as tl


@triton.jit
def cross_entropy_kernel(logits, targets, losses, vocabulary, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    row = logits + token * vocabulary
    peak, mass = -float("inf"), 0.0
    for start in range(0, vocabulary, BLOCK):
        words = start + tl.arange(0, BLOCK)
        scores = tl.load(row + words, mask=words < vocabulary).to(tl.float32)
        scores = tl.where(words < vocabulary, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores))
        mass = mass * tl.exp(peak - new_peak) + tl.sum(tl.exp(scores - new_peak))
        peak = new_peak
    target = tl.load(targets + token)
    chosen = tl.load(row + tl.maximum(target, 0)).to(tl.float32)
    tl.store(losses + token, tl.where(target == -100, 0.0, peak - chosen + tl.log(mass)))


def cross_entropy(logits, targets):
    losses = torch.empty(len(logits), dtype=torch.float32, device=logits.device)
    cross_entropy_kernel[(len(logits),)](logits, targets, losses, logits.shape[1], BLOCK=4096)
    return losses
