import torch


class Model(torch.nn.Module):
    def forward(self, logits, targets):
        return torch.nn.functional.cross_entropy(logits, targets)


def get_inputs():
    return [torch.rand(300, 1000), torch.randint(0, 1000, (300,))]


def get_init_inputs():
    return []
