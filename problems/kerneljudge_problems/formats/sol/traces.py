"""The outcome of one workload, and the Trace in which the benchmarks' own readers expect it."""

import json
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from kerneljudge.models.base import Model
from kerneljudge.models.cases import CaseResult, Mismatch
from kerneljudge.models.problems import Origin
from kerneljudge.models.results import Environment, Verdict

_STATUSES = {
    Verdict.ACCEPTED: "PASSED",
    Verdict.COMPILE_ERROR: "COMPILE_ERROR",
    Verdict.INVALID_SUBMISSION: "COMPILE_ERROR",
    Verdict.RUNTIME_ERROR: "RUNTIME_ERROR",
    Verdict.RESOURCE_LIMIT: "RUNTIME_ERROR",
    Verdict.RULE_VIOLATION: "RUNTIME_ERROR",
    Verdict.TIMEOUT: "TIMEOUT",
}
_ONLY_IN_SOL = {Verdict.RULE_VIOLATION: "REWARD_HACK", Verdict.PROBLEM_ERROR: "INVALID_REFERENCE"}
_MISMATCHES = {"values": "INCORRECT_NUMERICAL", "shape": "INCORRECT_SHAPE", "dtype": "INCORRECT_DTYPE"}


class WorkloadOutcome(Model):
    """How a solution did on one workload."""

    index: int
    verdict: Verdict
    message: str = ""
    """Why it was refused."""
    case: CaseResult | None = None
    """The measurements, if it was accepted."""
    mismatch: Mismatch | None = None
    environment: Environment | None = None
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def status(self, origin: Origin) -> str | None:
        """Returns the benchmark's word for the verdict, or None if it has none."""
        if self.verdict is Verdict.WRONG_ANSWER:
            return _MISMATCHES[self.mismatch.kind if self.mismatch else "values"]
        return (_STATUSES | _ONLY_IN_SOL if origin.benchmark == "sol" else _STATUSES).get(self.verdict)


def trace_of(outcome: WorkloadOutcome, origin: Origin, solution: str) -> dict[str, Any] | None:
    """Returns the Trace, or None if the outcome has no status, or was accepted without being timed."""
    status, case, environment = outcome.status(origin), outcome.case, outcome.environment
    if status is None or environment is None:
        return None
    correctness = performance = None
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        errors = case or outcome.mismatch or Mismatch(kind="values")
        correctness = {
            "max_absolute_error": errors.max_abs_error or 0,
            "max_relative_error": errors.max_rel_error or 0,
        }
    if case is not None:
        if case.time_us is None or case.baseline_us is None:
            return None
        performance = {
            "latency_ms": case.time_us / 1000,
            "reference_latency_ms": case.baseline_us / 1000,
            "speedup_factor": case.speedup,
        }
    return {
        "definition": origin.definition,
        "solution": solution,
        "workload": json.loads(origin.workloads[outcome.index]),
        "evaluation": {
            "status": status,
            "environment": {"hardware": environment.hardware, "libs": environment.versions},
            "timestamp": outcome.at.isoformat(),
            "log": outcome.message,
            "correctness": correctness,
            "performance": performance,
        },
    }
