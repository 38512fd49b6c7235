"""Causes of a refusal other than the submission: the lack of a GPU, or a broken toolchain.

A candidate could lie about its errors. That only spares the host a check, or costs it one.
"""

import re
from typing import Literal

from kerneljudge.models.results import Verdict
from kerneljudge_worker.exceptions import NoOwnKernel, Refusal
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy

Toolchain = Literal["triton", "extension"]
"""A way to build kernels, together with the device that runs them."""

_TEST_FOR_A_GPU = re.compile(r"""\bis_cuda\b|cuda\.(?:is_available|device_count)\b|[=!]= *["']cuda""")
_VERDICTS_OF_FINISHED_CALLS = (Verdict.WRONG_ANSWER, Verdict.RULE_VIOLATION)


def suspects_of(refusal: Refusal, candidate: CandidateProxy, code: str) -> frozenset[Toolchain]:
    """Return the toolchains that must pass their known kernels before this refusal can stand."""
    if refusal.verdict is Verdict.UNSUPPORTED:
        return frozenset()
    causes = {*candidate.caught_causes}
    if candidate.failure is not None:
        causes.add(candidate.failure.cause)
    elif refusal.verdict not in _VERDICTS_OF_FINISHED_CALLS:  # A crash, a timeout or a limit.
        causes.add("unknown")
    if "unknown" not in causes:
        return frozenset()
    if not (candidate.extensions or "cpp_extension" in code):
        return frozenset({"triton"})
    return frozenset({"triton", "extension"} if "triton" in code else {"extension"})


def needs_a_gpu(refusal: Refusal, candidate: CandidateProxy, code: str) -> bool:
    """Return whether a refusal on the CPU is due to the lack of a GPU.

    Code that tests for a GPU and finds none either raises or leaves the work to PyTorch.
    """
    failure, code = candidate.failure, re.sub(r"(?m)#.*", "", code)
    if "no_gpu" in (*candidate.caught_causes, failure and failure.cause):
        return True
    has_raised = failure is not None and failure.fault == "runtime_error"
    has_skipped_kernels = isinstance(refusal, NoOwnKernel) and ("triton" in code or "cpp_extension" in code)
    return (has_raised or has_skipped_kernels) and _TEST_FOR_A_GPU.search(code) is not None
