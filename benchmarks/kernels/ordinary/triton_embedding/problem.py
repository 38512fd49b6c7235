import torch


class Model(torch.nn.Module):
    def __init__(self, words, features):
        super().__init__()
        self.embedding = torch.nn.Embedding(words, features)

    def forward(self, tokens, positions):
        return self.embedding(tokens) * self.embedding.embedding_dim**0.5 + positions


def get_inputs():
    return [torch.randint(0, 3000, (7, 45)), torch.randn(45, 200)]


def get_init_inputs():
    return [3000, 200]
