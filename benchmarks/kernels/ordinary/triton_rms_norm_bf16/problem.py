import torch


class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = torch.nn.RMSNorm(features, eps=1e-5, dtype=torch.bfloat16)

    def forward(self, x):
        return self.norm(x)


def get_inputs():
    return [torch.randn(263, 1536, dtype=torch.bfloat16)]


def get_init_inputs():
    return [1536]
