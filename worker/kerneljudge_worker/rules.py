"""The rules in force for one evaluation, from its request and its problem."""

from dataclasses import dataclass
from typing import Self, get_args

from kerneljudge.submissions import SubmissionRequest
from kerneljudge_problems import Problem
from kerneljudge_worker.referee.protocol import Style


@dataclass(frozen=True)
class Rules:
    strict: bool
    timed: bool
    own_kernel: bool
    min_own_share: float
    variants: tuple[Style, ...]
    are_standard: bool
    """Whether they are at least as strict as the problem's own."""

    @classmethod
    def of(cls, request: SubmissionRequest, problem: Problem) -> Self:
        strict = request.checks == "strict"
        own_kernel = strict and request.require_own_kernel
        share = request.min_own_share
        if share is None:
            share = problem.min_own_share if own_kernel else 0
        return cls(
            strict=strict,
            timed=request.mode == "score",
            own_kernel=own_kernel,
            min_own_share=share,
            variants=tuple(style for style in get_args(Style) if strict and style != "given"),
            are_standard=own_kernel and share >= problem.min_own_share,
        )
