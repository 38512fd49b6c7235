"""The cross-entropy loss of each token from bf16 logits, with its backward pass.

logits is (tokens, vocabulary), bf16 and contiguous, and targets is (tokens,) int64. Return
logsumexp(logits) - logits[target] as (tokens,) fp32, computed in fp32, and 0 where the target is -100. Each
token's loss gets a gradient, and logits needs one.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from kerneljudge_problems import Between, HiddenCase, Problem, Tolerance

PROBLEM = Problem(
    entry="cross_entropy",
    backward=True,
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
    ],
    # The losses are all of one size, so the usual tolerance would forgive a part of the sum.
    tolerance=[Tolerance(rtol=1e-5, atol=1e-4)],
    min_own_share=0.5,
)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")


def get_inputs(tokens: int, vocabulary: int, ignored: int = 0) -> list[Tensor]:
    targets = torch.randint(vocabulary, (tokens,))
    targets[torch.randperm(tokens)[:ignored]] = -100
    # With flatter logits, every probability would be negligible beside the target's -1 in the gradient.
    return [(3 * torch.randn(tokens, vocabulary)).bfloat16().requires_grad_(), targets]


def flops(tokens: int, vocabulary: int) -> int:
    return 7 * tokens * vocabulary


def bytes_moved(tokens: int, vocabulary: int) -> int:
    return 6 * tokens * vocabulary + 24 * tokens


def pytorch_bf16(logits: Tensor, targets: Tensor) -> Callable[[], Tensor]:
    return lambda: functional.cross_entropy(logits, targets, reduction="none").float()


BASELINES = [pytorch_bf16]
