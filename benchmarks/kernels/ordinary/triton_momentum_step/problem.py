import torch


class Model(torch.nn.Module):
    def forward(self, weights, velocity, gradient):
        velocity.mul_(0.9).add_(gradient + 0.01 * weights)
        return weights.sub_(0.1 * velocity)


def get_inputs():
    return [torch.randn(100_003) for _ in range(3)]


def get_init_inputs():
    return []
