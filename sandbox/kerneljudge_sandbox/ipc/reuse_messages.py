"""The messages with which the worker keeps a referee for later evaluations of the same problem."""

from typing import Literal

from pydantic import NonNegativeInt

from kerneljudge.models.base import Model


class CheckReuse(Model):
    """An instruction to say whether the problem's code leaves a process as it found it.

    It comes before any of that code has run, so the reply can be trusted.
    """

    kind: Literal["check_reuse"] = "check_reuse"
    source: str
    entry: str
    modules: dict[str, str]


class ReuseChecked(Model):
    """The reply to `CheckReuse`."""

    kind: Literal["reuse_checked"] = "reuse_checked"
    is_reusable: bool


class EndEvaluation(Model):
    """An instruction to drop all that belongs to this evaluation, and wait for another."""

    kind: Literal["end_evaluation"] = "end_evaluation"


class EvaluationEnded(Model):
    """The reply to `EndEvaluation`."""

    kind: Literal["evaluation_ended"] = "evaluation_ended"
    kept_bytes: NonNegativeInt
    """The size of the weights that the referee keeps."""
