"""The problem format, and the catalogue of problems.

A problem's file imports the names below to write its `PROBLEM` declaration. The API, the workers, the command
and the referee all use this package. It treats a problem's text as untrusted: it parses the text and never
runs it.
"""

from kerneljudge_problems.declaration import (
    Between,
    HiddenCase,
    Points,
    Problem,
    Range,
    Speedup,
    Sweep,
    Tolerance,
    WorkloadTolerance,
)

__all__ = [
    "Between",
    "HiddenCase",
    "Points",
    "Problem",
    "Range",
    "Speedup",
    "Sweep",
    "Tolerance",
    "WorkloadTolerance",
]
