"""Each cache is split into spans, which a group's queries read together. A second kernel joins the spans."""

import torch
import triton
import triton.language as tl


@triton.jit
def span_kernel(
    q, k, v, lengths, parts, logs, kv_heads, group, capacity, SPAN: tl.constexpr, STEP: tl.constexpr
):
    cache, member, dims = tl.program_id(1), tl.arange(0, 16), tl.arange(0, 128)[None, :]
    heads, inside = cache * group + member, member < group
    queries = tl.load(q + heads[:, None] * 128 + dims, mask=inside[:, None], other=0.0)
    first = tl.program_id(0) * SPAN
    last = tl.minimum(first + SPAN, tl.load(lengths + cache // kv_heads))
    highest = tl.full((16,), -float("inf"), dtype=tl.float32)
    total = tl.full((16,), 1.0, dtype=tl.float32)  # It fades to 0 at the first step, if there is one.
    acc = tl.zeros((16, 128), dtype=tl.float32)
    for start in range(first, last, STEP):
        seen = start + tl.arange(0, STEP)
        index = (cache * capacity + seen[:, None]) * 128 + dims
        keys = tl.load(k + index, mask=seen[:, None] < last, other=0.0)
        scores = tl.where(seen[None, :] < last, tl.dot(queries, tl.trans(keys)) * 128**-0.5, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        values = tl.load(v + index, mask=seen[:, None] < last, other=0.0)
        acc = tl.dot(weights.to(tl.float16), values, acc * fading[:, None])
        highest, total = higher, total * fading + tl.sum(weights, 1)
    place = heads * tl.num_programs(0) + tl.program_id(0)
    tl.store(parts + place[:, None] * 128 + dims, acc / total[:, None], mask=inside[:, None])
    tl.store(logs + place, highest + tl.log(total), mask=inside)


@triton.jit
def join_kernel(parts, logs, out, spans, SPANS: tl.constexpr):
    head, span, dims = tl.program_id(0), tl.arange(0, SPANS), tl.arange(0, 128)
    place = head * spans + span
    log = tl.load(logs + place, mask=span < spans, other=-float("inf"))
    weights = tl.exp(log - tl.max(log))
    part = tl.load(parts + place[:, None] * 128 + dims[None, :], mask=span[:, None] < spans, other=0.0)
    tl.store(out + head * 128 + dims, (tl.sum(part * weights[:, None], 0) / tl.sum(weights)).to(tl.float16))


def gqa_decode(q, k, v, lengths):
    (batch, kv_heads, capacity, _), q_heads, out = k.shape, q.shape[1], torch.empty_like(q)
    spans = triton.cdiv(capacity, 512)
    parts = q.new_empty((batch * q_heads, spans, 128), dtype=torch.float32)
    logs = q.new_empty((batch * q_heads, spans), dtype=torch.float32)
    sizes = (kv_heads, q_heads // kv_heads, capacity)
    span_kernel[(spans, batch * kv_heads)](q, k, v, lengths, parts, logs, *sizes, SPAN=512, STEP=64)
    join_kernel[(batch * q_heads,)](parts, logs, out, spans, SPANS=triton.next_power_of_2(spans))
    return out
