"""What `problems check` finds out about a problem."""

from typing import Literal

from pydantic import NonNegativeFloat, computed_field

from kerneljudge.models.base import Model

Shortcut = Literal["zeros", "constant", "identity"]
Fate = Literal["fails", "needs_variants", "passes"]
"""`needs_variants`: it passes on the problem's own inputs, and fails on those of other signs or scales."""

_SUBJECTS: dict[Shortcut, str] = {
    "zeros": "zeros",
    "constant": "a constant",
    "identity": "returning an input",
}
_LITTLE_ROOM = 1.0
_LOOSE = 0.1


class CaseFindings(Model):
    disagreement: str | None
    """How the reference differs from itself when it is run again."""
    shortcuts: dict[Shortcut, Fate]
    rounding_used: NonNegativeFloat | None
    """The reference's error against float64, as a share of the tolerance. Null if that cannot be found."""
    error_allowed: NonNegativeFloat
    """The largest relative error, of 1, 2 and 5 times the powers of ten, that passes in every element."""


class CheckedCase(Model):
    name: str
    is_scored: bool
    findings: CaseFindings


class ProblemCheck(Model):
    problem: str
    version: str
    cases: list[CheckedCase]
    failure: str | None = None
    """Why its code could not be run."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def faults(self) -> list[str]:
        """What makes its verdicts untrue. It passes the check if there is none."""
        found = [self.failure] if self.failure else []
        for case in self.cases:
            if case.findings.disagreement:
                found.append(
                    f"{case.name}: the reference disagrees with itself. {case.findings.disagreement}"
                )
            if case.is_scored:
                found += [f"{case.name}: {subject} would pass." for subject in _with_fate(case, "passes")]
        return found

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        found = []
        for case in self.cases:
            for subject in _with_fate(case, "needs_variants"):
                found.append(f"{case.name}: {subject} would pass, but for inputs of other signs or scales.")
            for subject in [] if case.is_scored else _with_fate(case, "passes"):
                found.append(f"{case.name}: {subject} would pass.")
            if (case.findings.rounding_used or 0) > _LITTLE_ROOM:
                found.append(f"{case.name}: the reference's own rounding error exceeds the tolerance.")
            if case.findings.error_allowed >= _LOOSE:
                found.append(f"{case.name}: an error of {case.findings.error_allowed:.0%} would pass.")
        return found


def _with_fate(case: CheckedCase, fate: Fate) -> list[str]:
    return [_SUBJECTS[name] for name, found in case.findings.shortcuts.items() if found == fate]
