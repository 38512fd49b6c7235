"""The problem format. A problem's file imports these names to write its `PROBLEM` declaration."""

from kerneljudge_problems.format import Points, Problem, Speedup, Tolerance

__all__ = ["Points", "Problem", "Speedup", "Tolerance"]
