"""Making a large KernelBench problem small enough for a CPU, by changing the constants in its text.

It parses the text and runs none of it, so the statement can give the same sizes that a worker uses.
"""

from kerneljudge_problems.small_sizes.shrinking import CannotShrink, SmallProblem, shrink

__all__ = ["CannotShrink", "SmallProblem", "shrink"]
