"""Whose fault it is when the referee fails. A null score takes evidence from a run with no submission."""

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc.channel import close_files
from kerneljudge_sandbox.ipc.referee_messages import BeginCase, Instruction, LoadProblem, PrepareCalls
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.readiness import await_ready
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure, RefereeProxy


class VariantsUnfit(Exception):
    """Inputs of other signs or scales have broken the referee for good, as a GPU's assertion does."""


def blame(
    failure: RefereeFailure, history: list[Instruction], host: ProcessFactory, clock: TimeBudgets
) -> Exception:
    """What to raise. Call when the evaluation's processes are gone, with a clock that has not run."""
    dealing = [step for step in history[:-1] if isinstance(step, LoadProblem | BeginCase | PrepareCalls)]
    if dealing:  # Before that, the submission had not arrived.
        again = _failure_alone([*dealing, history[-1]], host, clock)
        if again is None:
            return Refusal(
                Verdict.RESOURCE_LIMIT, "The submission left too little memory or time for checking it."
            )
        if isinstance(last := history[-1], PrepareCalls) and set(last.variants) != {"given"}:
            return VariantsUnfit()
        failure.cause, failure.args = again.cause, again.args
    if failure.cause == "referee":
        return SandboxFailure(f"the referee failed:\n{failure}")
    if failure.hidden_case is not None:
        return Refusal(Verdict.PROBLEM_ERROR, f"The problem failed in a hidden case ({failure.hidden_case}).")
    return Refusal(Verdict.PROBLEM_ERROR, str(failure))


def _failure_alone(
    instructions: list[Instruction], host: ProcessFactory, clock: TimeBudgets
) -> RefereeFailure | None:
    """The seeds are the same, so a new referee draws the same inputs."""
    with host.start_referee() as process:
        await_ready(process, "referee")
        referee = RefereeProxy(process, clock)
        try:
            for instruction in instructions:
                close_files(referee.exchange(instruction, clock.reference).files)
        except RefereeFailure as failure:
            return failure
    return None
