"""The report of `problems check`, on whether a problem can tell right kernels from wrong."""

from collections.abc import Sequence
from typing import Literal

from pydantic import NonNegativeFloat, computed_field

from kerneljudge.models.base import Model

Shortcut = Literal["zeros", "constant", "identity"]
"""A wrong answer that does no work: all zeros, a constant, or one of the inputs."""
ShortcutOutcome = Literal["fails", "needs_variants", "passes"]
"""Whether a shortcut passes a case's checks.

`needs_variants` means that it passes on the problem's own inputs, and fails only on inputs of other signs or
scales.
"""

_SHORTCUT_DESCRIPTIONS: dict[Shortcut, str] = {
    "zeros": "zeros",
    "constant": "a constant",
    "identity": "returning an input",
}
_NAMED = 6
_MAX_ROUNDING_USED = 1.0
_LOOSE_RELATIVE_ERROR = 0.1


class CaseFindings(Model):
    """What the check measured in one case."""

    disagreement: str | None
    """How the reference's outputs differed when it was run again. Null if they did not."""
    shortcuts: dict[Shortcut, ShortcutOutcome]
    """Whether each shortcut would pass."""
    rounding_used: NonNegativeFloat | None
    """The reference's error against float64, as a share of the tolerance. Null if it cannot be measured."""
    error_allowed: NonNegativeFloat
    """The largest relative error that passes in every element, out of 1, 2 and 5 times each power of ten."""
    only_noise: bool = False
    """Whether the outputs are nothing but rounding error, around an answer of zero."""
    written_in_place: list[int] = []
    """The input tensors that the reference changes, though the problem does not declare them."""
    constant_weights: list[str] = []
    """The parameters and buffers that start as constants, and so are varied."""
    fixed_inputs: list[int] = []
    """The floating input tensors that are the same in every call."""
    sets_seed: bool = False
    """Whether `get_inputs` seeds a random number generator, or uses one of its own."""
    inexact_integers: list[int] = []
    """The integer outputs that may differ, under a tolerance that was declared for all outputs at once."""

    def remarks(self) -> list[str]:
        """Returns a sentence for each weakness of the problem's code that its author may not intend."""
        remarks: dict[str, Sequence[object]] = {
            "the reference changes input tensor {}, so a submission must do the same": self.written_in_place,
            "these weights start as constants, so they are varied: {}": self.constant_weights,
            "input tensor {} is the same in every call, so a kernel need not read it": self.fixed_inputs,
            "the one tolerance for all outputs lets the integers of output {} differ": self.inexact_integers,
        }
        found = [text.format(", ".join(map(str, items[:_NAMED]))) for text, items in remarks.items() if items]
        return found + ["get_inputs sets its own seed, which the secret seed overrides"] * self.sets_seed


class CheckedCase(Model):
    """One case of a problem, with the check's findings on it."""

    name: str
    is_scored: bool
    findings: CaseFindings


class ProblemCheck(Model):
    """The result of checking one problem."""

    problem: str
    version: str
    cases: list[CheckedCase]
    failure: str | None = None
    """Why the problem's code could not be run. Null if it ran."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def faults(self) -> list[str]:
        """The defects that would make the problem's verdicts untrue.

        It passes the check if there are none.
        """
        messages = [self.failure] if self.failure else []
        for case in self.cases:
            if case.findings.disagreement:
                messages.append(
                    f"{case.name}: the reference disagrees with itself. {case.findings.disagreement}"
                )
            if case.is_scored and case.findings.only_noise:
                messages.append(f"{case.name}: the output is only rounding error, around an answer of zero.")
            if case.is_scored:
                messages += [
                    f"{case.name}: {shortcut} would pass." for shortcut in _shortcuts_with(case, "passes")
                ]
        return messages

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """The weaknesses that are worth fixing, but do not fail the check."""
        messages = []
        for case in self.cases:
            for shortcut in _shortcuts_with(case, "needs_variants"):
                messages.append(
                    f"{case.name}: {shortcut} would pass, but for inputs of other signs or scales."
                )
            for shortcut in [] if case.is_scored else _shortcuts_with(case, "passes"):
                messages.append(f"{case.name}: {shortcut} would pass.")
            messages += [f"{case.name}: {remark}." for remark in case.findings.remarks()]
            if (case.findings.rounding_used or 0) > _MAX_ROUNDING_USED:
                messages.append(f"{case.name}: the reference's own rounding error exceeds the tolerance.")
            if case.findings.error_allowed >= _LOOSE_RELATIVE_ERROR:
                messages.append(f"{case.name}: an error of {case.findings.error_allowed:.0%} would pass.")
        return messages


def _shortcuts_with(case: CheckedCase, outcome: ShortcutOutcome) -> list[str]:
    """Returns the descriptions of the shortcuts that have this outcome in the case."""
    return [
        _SHORTCUT_DESCRIPTIONS[name] for name, actual in case.findings.shortcuts.items() if actual == outcome
    ]
