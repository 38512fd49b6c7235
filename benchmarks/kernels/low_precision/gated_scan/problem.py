"""A gated recurrence, as in a minimal GRU, with its state in bf16."""

import torch

BATCH = 4
LENGTH = 256
WIDTH = 1024


class Model(torch.nn.Module):
    def forward(self, x, gate):
        keep = torch.sigmoid(gate)
        update = (1 - keep) * x
        state, states = torch.zeros_like(x[:, 0]), []
        for step in range(x.shape[1]):
            state = keep[:, step] * state + update[:, step]
            states.append(state)
        return torch.stack(states, dim=1)


def get_inputs():
    return [torch.randn(BATCH, LENGTH, WIDTH).bfloat16(), (torch.randn(BATCH, LENGTH, WIDTH) + 1).bfloat16()]


def get_init_inputs():
    return []
