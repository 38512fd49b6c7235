"""Works in chunks, and rounds the state, scores and decayed keys to bf16. Chunks divide the length."""

import torch
import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, gate, out, scale, LENGTH: tl.constexpr, DIM: tl.constexpr, CHUNK: tl.constexpr):
    steps = tl.arange(0, CHUNK)
    causal = steps[:, None] >= steps[None, :]
    state = tl.zeros((DIM, DIM), tl.float32)
    for start in range(0, LENGTH, CHUNK):
        positions = tl.program_id(0) * LENGTH + start + steps
        tile = positions[:, None] * DIM + tl.arange(0, DIM)[None, :]
        queries = tl.load(q + tile)
        keys = tl.load(k + tile)
        values = tl.load(v + tile)
        logits = tl.load(gate + positions).to(tl.float32)
        log_decay = (tl.minimum(logits, 0.0) - tl.log(1 + tl.exp(-tl.abs(logits)))) / 16
        so_far = tl.cumsum(log_decay, 0)
        whole = tl.sum(log_decay, 0)

        between = tl.where(causal, so_far[:, None] - so_far[None, :], float("-inf"))
        scores = tl.dot(queries, tl.trans(keys)) * tl.exp(between)
        result = tl.dot(queries, state.to(tl.bfloat16)) * tl.exp(so_far)[:, None]
        result = tl.dot(scores.to(tl.bfloat16), values, result)
        tl.store(out + tile, (result * scale).to(tl.bfloat16))

        decayed_keys = (keys.to(tl.float32) * tl.exp(whole - so_far)[:, None]).to(tl.bfloat16)
        state = tl.dot(tl.trans(decayed_keys), values, state * tl.exp(whole))


class ModelNew(torch.nn.Module):
    def forward(self, q, k, v, gate):
        batch, heads, length, dim = q.shape
        out = torch.empty_like(v)
        attention[(batch * heads,)](q, k, v, gate, out, dim**-0.5, length, dim, CHUNK=64, num_stages=1)
        return out
