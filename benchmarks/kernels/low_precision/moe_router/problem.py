"""A mixture-of-experts router in bf16. It gives each token's weights: 0 for the experts not chosen."""

import torch

TOKENS = 8192
HIDDEN = 1024
EXPERTS = 60
CHOSEN = 4


class Model(torch.nn.Module):
    def __init__(self, chosen):
        super().__init__()
        self.chosen = chosen

    def forward(self, x, weight):
        logits = x @ weight.T
        best, experts = logits.topk(self.chosen, dim=1)
        return torch.zeros_like(logits).scatter(1, experts, best.float().softmax(dim=1).to(x.dtype))


def get_inputs():
    return [torch.randn(TOKENS, HIDDEN).bfloat16(), (torch.randn(EXPERTS, HIDDEN) * HIDDEN**-0.5).bfloat16()]


def get_init_inputs():
    return [CHOSEN]
