"""The forward pass keeps each token's logsumexp, from which the backward pass finds the softmax again."""

import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit
def forward_kernel(logits, targets, losses, normalisers, vocabulary, BLOCK: tl.constexpr):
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
    tl.store(normalisers + token, peak + tl.log(mass))


@triton.jit
def backward_kernel(logits, targets, normalisers, d_losses, d_logits, vocabulary, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    words = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, index = words < vocabulary, token * vocabulary + words
    target = tl.load(targets + token)
    upstream = tl.where(target == -100, 0.0, tl.load(d_losses + token))
    scores = tl.load(logits + index, mask=inside).to(tl.float32)
    softmax = tl.exp(scores - tl.load(normalisers + token))
    gradient = upstream * (softmax - (words == target).to(tl.float32))
    tl.store(d_logits + index, gradient.to(tl.bfloat16), mask=inside)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, targets):
        tokens, vocabulary = logits.shape
        losses, normalisers = (logits.new_empty(tokens, dtype=torch.float32) for _ in range(2))
        forward_kernel[(tokens,)](logits, targets, losses, normalisers, vocabulary, BLOCK=BLOCK)
        ctx.save_for_backward(logits, targets, normalisers)
        return losses

    @staticmethod
    def backward(ctx, d_losses):
        logits, targets, normalisers = ctx.saved_tensors
        d_logits, (tokens, vocabulary) = torch.empty_like(logits), logits.shape
        backward_kernel[tokens, triton.cdiv(vocabulary, BLOCK)](
            logits, targets, normalisers, d_losses.contiguous(), d_logits, vocabulary, BLOCK=BLOCK
        )
        return d_logits, None


def cross_entropy(logits, targets):
    return CrossEntropy.apply(logits, targets)
