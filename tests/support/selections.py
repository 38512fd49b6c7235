"""Problems that return or use the indices of a top-k, a sort or an argmax, with right and wrong answers."""

import pytest

from tests.support.kernels import reference

_HELPERS = """
def first(x, k, dim=-1): return x.sort(dim=dim, descending=True, stable=True).indices.narrow(dim, 0, k)
def last(x, k, dim=-1): return x.shape[dim] - 1 - first(x.flip(dim), k, dim)
def causal(x): return x.masked_fill(torch.ones_like(x).triu(1) > 0, -torch.inf)
def padded(x, i): return i.masked_fill(causal(x).gather(1, i).isinf(), -1).int()
def with_values(x, i): return x.gather(1, i), i
def spoilt(right, wrong): return torch.cat([right[:-1], wrong[-1:]])
def flat(i): return i + 256 * torch.arange(8, device=i.device)
def table(x): return torch.arange(1024, device=x.device).view(-1, 4).sin()
def unravelled(i): return i // 16, i % 16
def product(a, b): return (a.double() @ b.double()).to(a.dtype)
def rows(x, dtype, width=40):
    return (torch.arange(256 * width, device=x.device).double().square() % 1009).sin().view(256, -1).to(dtype)
def projected(x, i, dtype, mm=torch.matmul): return mm(rows(x, dtype)[i], rows(x, dtype)[:40])
def by_expert(x, i, mm=torch.matmul):
    groups, weights = table(x)[i].split(x.bincount().tolist()), table(x).view(-1, 4, 4)
    return torch.cat([mm(group, weight) for group, weight in zip(groups, weights)])
def weighted(x, values, i): return table(x)[i] * values.softmax(1)[..., None]
def gated(x, dtype): return table(x).to(dtype)[:, 0] * 3, table(x).to(dtype)[:, 1]
def silu_and_mul(a, b): return a * a.sigmoid() * b
def fused(a, b): return silu_and_mul(a.double(), b.double()).to(a.dtype)
def in_best_groups(x, top):
    groups = top(x.view(-1, 8, 4).amax(2).sigmoid(), 3)
    is_kept = torch.zeros_like(x[:, :8]).scatter(1, groups, 1).repeat_interleave(4, 1)
    return top(x.masked_fill(is_kept == 0, -torch.inf), 4)
"""
"""`first` and `last` are top-ks that prefer the first and the last of equal keys."""

_MANY_TIES = "torch.randint(0, 9, (8, 256)).float()"
_BF16 = "torch.randn(4, 2048).bfloat16()"
_EXPERTS = "torch.randint(0, 8, (256,))"

# The input, the reference, right answers, and wrong ones.
_PROBLEMS = {
    "argmax": (_MANY_TIES, "x.argmax(1)", ["last(x, 1)[:, 0]"], ["x.argmin(1)"]),
    "argmax of all": (_MANY_TIES, "x.argmax()", ["last(x.view(-1), 1)[0]"], ["x.argmin()"]),
    "min along columns": (_MANY_TIES, "x.t().min(0)[1]", ["last(-x, 1)[:, 0]"], ["x.argmax(1)"]),
    "the first that is true": (
        "torch.randn(8, 32)",
        "(x > 0).float().argmax(1)",
        [],
        ["last((x > 0).int(), 1)[:, 0]"],
    ),
    "top-k": (
        _BF16,
        "x.topk(64)[1]",
        ["last(x, 64)"],
        ["first(x, 99)[:, [*range(63), 98]]", "first(x, 64)[:, [*range(32), *range(63, 31, -1)]]"],
    ),
    "a slice of a sort": (
        _MANY_TIES,
        "x.argsort()[:, :8].int()",
        ["last(-x, 8).int()"],
        ["last(x, 8).int()"],
    ),
    "indices that are used": (
        _MANY_TIES,
        "with_values(x, x.topk(4)[1])",
        ["with_values(x, last(x, 4))"],
        ["x.topk(4)[0], first(x, 4) + 256", "x.topk(4)[0], first(x, 1).repeat(1, 4)"],
    ),
    "indices in their own order": (
        _MANY_TIES,
        "x.topk(2)[1].sort()[0]",
        ["last(x, 2).sort()[0]"],
        ["last(x, 2)"],
    ),
    "an unsorted top-k": (
        "torch.randn(8, 64)",
        "tuple(x.topk(8, sorted=False))",
        ["with_values(x, first(x, 8).flip(1))"],
        ["with_values(x, first(x, 9)[:, 1:])"],
    ),
    "ties under a mask": (
        "torch.randn(32, 32)",
        "causal(x).topk(8)[1]",
        ["last(causal(x), 8)"],
        ["last(x, 8)"],
    ),
    "padding": (
        "torch.randint(0, 9, (64, 64)).float()",
        "padded(x, causal(x).topk(48)[1])",
        ["padded(x, last(causal(x), 48))"],
        ["last(causal(x), 48).int()"],
    ),
    "a softmax that underflows": ("torch.randn(8, 32) * 200", "x.softmax(1).topk(8)[1]", ["last(x, 8)"], []),
    "a top-k within the best groups": (
        "(torch.randn(64, 32) / 8).bfloat16()",
        "in_best_groups(x, lambda keys, k: keys.topk(k)[1])",
        ["in_best_groups(x, last)"],
        ["in_best_groups(x, lambda keys, k: last(-keys if k == 3 else keys, k))"],
    ),
    "integer keys": (_EXPERTS, "x.argsort()", ["last(-x, 256)"], ["last(-x.clamp(max=6), 256)"]),
    "a stable sort": (_EXPERTS, "x.argsort(stable=True)", [], ["last(-x, 256)"]),
    "ranks": (_MANY_TIES, "x.argsort().argsort()", ["last(-x, 256).argsort()"], ["last(x, 256).argsort()"]),
    "ranks at near ties": (
        "torch.randn(2, 256).bfloat16()",
        "x.argsort().argsort()",
        ["last(-x, 256).argsort()"],
        [],
    ),
    "indices with an offset": (_MANY_TIES, "x.topk(2)[1] + 1", ["last(x, 2) + 1"], ["last(-x, 2) + 1"]),
    "sorted indices with an offset": (
        _MANY_TIES,
        "x.topk(2)[1].sort()[0] + 1",
        ["last(x, 2).sort()[0] + 1"],
        ["spoilt(x.topk(2)[1], last(-x, 2)).sort()[0] + 1"],
    ),
    "an offset for each row": (
        _MANY_TIES,
        "flat(x.argmax(1))",
        ["flat(last(x, 1)[:, 0])"],
        ["flat(spoilt(x.argmax(1), (x - 7).abs().argmin(1)))"],
    ),
    "a row and a column": (
        _MANY_TIES,
        "unravelled(x.argsort()[:, :4])",
        ["unravelled(last(-x, 4))"],
        ["unravelled(last(x, 4))"],
    ),
    "rows that are looked up": (
        _MANY_TIES,
        "table(x)[x.t().topk(3, dim=0)[1]]",
        ["table(x)[last(x, 3).t()]"],
        ["table(x)[spoilt(x.topk(3)[1], last(-x, 3)).t()]"],
    ),
    "a few values that are looked up": (
        _MANY_TIES,
        "table(x)[x.argmax(1), 0]",
        ["table(x)[last(x, 1)[:, 0], 0]"],
        ["table(x)[x.argmin(1), 0]"],
    ),
    "tokens in the order of their experts": (
        _EXPERTS,
        "table(x)[x.argsort() // 2]",
        ["table(x)[last(-x, 256) // 2]"],
        ["spoilt(table(x)[x.argsort() // 2], table(x) * 0)", "table(x)[last(-x.clamp(max=6), 256) // 2]"],
    ),
    "columns in the order of their keys": (
        _EXPERTS,
        "table(x).t()[:, x.argsort()]",
        ["table(x).t()[:, last(-x, 256)]"],
        [],
    ),
    "a product of sorted rows": (
        _EXPERTS,
        "table(x)[x.argsort()] @ table(x)[:4]",
        ["product(table(x)[last(-x, 256)], table(x)[:4])"],
        [
            "product(table(x)[last(-x.clamp(max=6), 256)], table(x)[:4])",
            "product(table(x)[last(-x, 256)], table(x)[:4]) * 1.0005",
            "product(table(x)[last(-x, 256)[[1, *range(1, 256)]]], table(x)[:4])",
        ],
    ),
    "a product of repeated rows in bf16": (
        _EXPERTS,
        "projected(x, x.argsort() // 64, torch.bfloat16)",
        ["projected(x, last(-x, 256) // 64, torch.float32).bfloat16()"],
        ["projected(x, last(-x.clamp(max=6), 256) // 64, torch.float32).bfloat16()"],
    ),
    "a product for each expert": (
        _EXPERTS,
        "by_expert(x, x.argsort())",
        ["by_expert(x, last(-x, 256), product)"],
        ["by_expert(x, last(-x, 256).roll(1), product)"],
    ),
    "a product after a top-k in fp16": (
        _MANY_TIES,
        "projected(x, x.topk(4)[1], torch.float16)",
        ["projected(x, last(x, 4), torch.float32).half()"],
        ["projected(x, spoilt(last(x, 4), last(-x, 4)), torch.float32).half()"],
    ),
    "a product after an argmax": (
        _MANY_TIES,
        "projected(x, x.argmax(1), torch.float32)",
        ["projected(x, last(x, 1)[:, 0], torch.float32, product)"],
        ["projected(x, spoilt(last(x, 1), last(-x, 1))[:, 0], torch.float32, product)"],
    ),
    "one rounded number for each index": (
        _EXPERTS,
        "silu_and_mul(*gated(x, torch.bfloat16))[x.argsort()]",
        ["fused(*gated(x, torch.bfloat16))[last(-x, 256)]"],
        ["fused(*gated(x, torch.bfloat16))[last(x, 256)]"],
    ),
    "results with NaNs": (
        _EXPERTS,
        "rows(x, torch.float32)[x.argsort()].sqrt()",
        ["rows(x, torch.float64)[last(-x, 256)].sqrt().float()"],
        ["rows(x, torch.float32)[last(-x, 256)] * torch.nan"],
    ),
    "rows that are weighted by their keys": (
        "torch.randint(0, 9, (32, 64)).float()",
        "weighted(x, *x.topk(8, sorted=False))",
        ["weighted(x, *with_values(x.double(), last(x, 8))).float()"],
        ["weighted(x, x.topk(8)[0].double(), last(x, 8).flip(1)).float()"],
    ),
    "a median, whose keys are not seen": (
        "torch.randint(0, 9, (8, 255)).float()",
        "x.median(1)[1]",
        [],
        ["spoilt(x.median(1)[1], x.argmin(1))"],
    ),
}


def module(inputs, answer):
    """Return a problem whose `forward` gives that answer."""
    return reference(f"return {answer}", f"[{inputs}]") + _HELPERS


ANSWERS = [
    pytest.param(module(inputs, expected), module(inputs, answer), answer in right, id=f"{name}: {answer}")
    for name, (inputs, expected, right, wrong) in _PROBLEMS.items()
    for answer in right + wrong
]
"""For each answer: the problem, a copy of it that gives this answer, and whether the answer is right."""
