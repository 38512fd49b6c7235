"""The problem format. A problem's file imports these names to write its `PROBLEM` declaration."""

from kerneljudge_problems.format import HiddenCase, Points, Problem, Speedup, Tolerance

__all__ = ["HiddenCase", "Points", "Problem", "Speedup", "Tolerance"]
