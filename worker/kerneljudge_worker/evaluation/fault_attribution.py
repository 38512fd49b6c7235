"""Fault attribution: deciding whose fault it is when the referee fails.

A null score needs evidence from a run without the submission, or a submission could escape a 0 by making the
referee fail.
"""

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc.channel import close_files
from kerneljudge_sandbox.ipc.referee_messages import (
    BeginCase,
    LoadProblem,
    PrepareCalls,
    RefereeInstruction,
    StartClock,
)
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.exceptions import Contention, Refusal
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure, RefereeProxy


class VariantsUnusable(Exception):
    """A referee's fatal failure on an input variant, such as a failed assertion on the GPU.

    The run is repeated with the problem's own inputs only.
    """


def attribute_fault(
    failure: RefereeFailure,
    history: list[RefereeInstruction],
    device: SharedDevice,
    device_handle: DeviceHandle,
) -> Exception:
    """Return the exception to raise for a referee's failure, given the instructions that it was sent.

    Call it once the evaluation's processes are gone. Give no instructions if the
    candidate had ended before the failure.
    """
    setup = [step for step in history[:-1] if isinstance(step, LoadProblem | BeginCase | PrepareCalls)]
    if setup:  # Otherwise the submission had not been loaded yet, or was gone.
        again = _replay_without_submission([*setup, history[-1]], device, device_handle)
        if again is None and device_handle.was_shared:
            return Contention(str(failure))
        if again is None:
            return Refusal(
                Verdict.RESOURCE_LIMIT, "The submission left too little memory or time for checking it."
            )
        if isinstance(last := history[-1], PrepareCalls) and set(last.variants) != {"given"}:
            return VariantsUnusable()
        failure.cause, failure.args = again.cause, again.args
    if failure.cause == "referee":
        return SandboxFailure(f"the referee failed:\n{failure}")
    if failure.hidden_case is not None:
        return Refusal(Verdict.PROBLEM_ERROR, f"The problem failed in a hidden case ({failure.hidden_case}).")
    return Refusal(Verdict.PROBLEM_ERROR, str(failure))


def _replay_without_submission(
    instructions: list[RefereeInstruction], device: SharedDevice, device_handle: DeviceHandle
) -> RefereeFailure | None:
    """Send the instructions to a new referee, and return its failure, if any.

    The seeds are the same, so it draws the same inputs.
    """
    device_handle.budgets.renew_reference()
    with device.pairs.open_new_referee(device_handle) as ready:
        referee = RefereeProxy(ready.process, device_handle)
        try:
            for instruction in instructions:
                files = [ready.sync_flags] if isinstance(instruction, StartClock) else []
                close_files(referee.exchange(instruction, device_handle.budgets.reference, files).files)
        except RefereeFailure as failure:
            return failure
    return None
