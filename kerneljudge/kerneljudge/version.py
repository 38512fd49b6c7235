"""The versions of the package and of its rules of judging."""

__version__ = "0.2.0"

EVALUATOR_VERSION = "3"
"""The version of the rules that give verdicts and scores. `rescore --stale` selects results of any other.

Raise it whenever a submission could get another verdict or score than before, and for nothing else.
"""

RELEASE = f"{__version__} (evaluator {EVALUATOR_VERSION})"
"""What a worker and the API must have in common. Each refuses the other if it differs."""
