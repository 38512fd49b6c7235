"""The cross-entropy loss of each token, from bf16 logits.

logits is (tokens, vocabulary), bf16 and contiguous, and targets is (tokens,) int64. Return
logsumexp(logits) - logits[target] as (tokens,) fp32, computed in fp32, and 0 where the target is -100.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from kerneljudge_problems import Between, HiddenCase, Problem, Tolerance

PROBLEM = Problem(
    entry="cross_entropy",
    cases=[{"tokens": 4096, "vocabulary": 32000}, {"tokens": 1024, "vocabulary": 128256}],
    cpu_cases=[{"tokens": 8, "vocabulary": 512}],
    hidden_cases=[
        HiddenCase(
            label="odd sizes",
            parameters={"tokens": 3},
            drawn={"vocabulary": Between(first=49301, last=51001, step=2)},
        ),
        HiddenCase(
            label="ignored targets", parameters={"tokens": 16}, drawn={"ignored": Between(first=2, last=9)}
        ),
        HiddenCase(label="misaligned pointers", arrangement="misaligned"),
    ],
    # A loss is near 11 whatever the logits, so the usual tolerance would forgive a part of the sum.
    tolerance=Tolerance(rtol=1e-5, atol=1e-4),
    min_own_share=0.5,
)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")


def get_inputs(tokens: int, vocabulary: int, ignored: int = 0) -> list[Tensor]:
    targets = torch.randint(vocabulary, (tokens,))
    targets[torch.randperm(tokens)[:ignored]] = -100
    return [torch.randn(tokens, vocabulary, dtype=torch.bfloat16), targets]


def flops(tokens: int, vocabulary: int) -> int:
    return 4 * tokens * vocabulary


def bytes_moved(tokens: int, vocabulary: int) -> int:
    return 2 * tokens * vocabulary + 12 * tokens


def pytorch_bf16(logits: Tensor, targets: Tensor) -> Callable[[], Tensor]:
    return lambda: functional.cross_entropy(logits, targets, reduction="none")


BASELINES = [pytorch_bf16]
