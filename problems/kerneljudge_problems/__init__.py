"""The problem format. A problem's file imports these names to write its `PROBLEM` declaration."""

from kerneljudge_problems.declaration import HiddenCase, Points, Problem, Range, Speedup, Sweep, Tolerance

__all__ = ["HiddenCase", "Points", "Problem", "Range", "Speedup", "Sweep", "Tolerance"]
