import torch


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def get_inputs():
    return [torch.rand(2, 4, 200, 64, dtype=torch.float16) for _ in range(3)]


def get_init_inputs():
    return []
