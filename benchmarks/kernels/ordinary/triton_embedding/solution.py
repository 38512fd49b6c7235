import torch
import triton
import triton.language as tl


@triton.jit
def embed(tokens_ptr, table_ptr, positions_ptr, out_ptr, length, features, scale, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    feature = tl.arange(0, BLOCK)
    mask = feature < features
    token = tl.load(tokens_ptr + row)
    word = tl.load(table_ptr + token * features + feature, mask=mask)
    position = tl.load(positions_ptr + (row % length) * features + feature, mask=mask)
    tl.store(out_ptr + row * features + feature, word * scale + position, mask=mask)


class ModelNew(torch.nn.Module):
    def __init__(self, words, features):
        super().__init__()
        self.embedding = torch.nn.Embedding(words, features)

    def forward(self, tokens, positions):
        table, (length, features) = self.embedding.weight, positions.shape
        out = torch.empty(*tokens.shape, features, device=tokens.device)
        block = triton.next_power_of_2(features)
        embed[(tokens.numel(),)](tokens, table, positions, out, length, features, features**0.5, BLOCK=block)
        return out
