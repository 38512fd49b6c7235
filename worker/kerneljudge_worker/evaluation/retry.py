"""The retry loop around an evaluation's phases, which runs them until the outcome is the submission's own."""

import logging
from dataclasses import replace

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.evaluation.fault_attribution import VariantsUnusable, attribute_fault
from kerneljudge_worker.evaluation.phases import run_phases
from kerneljudge_worker.evaluation.state import EvaluationState
from kerneljudge_worker.evaluation.suspects import needs_a_gpu, suspects_of
from kerneljudge_worker.exceptions import (
    LOAD_DEPENDENT_VERDICTS,
    MAX_RESTARTS_AFTER_KILL,
    Contention,
    GpuBusyBesideSubmission,
    KilledByHost,
    Refusal,
    WeightsNeedCopying,
)
from kerneljudge_worker.redaction import with_caught_error
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.history import CalibrationHistory

_log = logging.getLogger(__name__)

_NEEDS_A_GPU = "The submission needs a GPU, or more than Triton's interpreter can do. On this worker's CPU:"


def retry_until_conclusive(
    state: EvaluationState, device: SharedDevice, history: CalibrationHistory
) -> list[CaseRecord]:
    """Run the phases, and run them again whenever something besides the submission may have spoilt the run.

    Returns the scored cases of an accepted submission, and raises `Refusal` for any other verdict.
    """
    alone = False
    restarts = 0
    while True:
        try:
            with device.admit(state.problem.source, state.budgets.fresh_copy(), alone=alone) as device_handle:
                return _run_in_new_processes(state, device, device_handle, history)
        except VariantsUnusable:
            state.rules = replace(state.rules, variants=())
        except WeightsNeedCopying:
            state.rules = replace(state.rules, copies_weights=True)
        except KilledByHost as cause:
            if restarts == MAX_RESTARTS_AFTER_KILL:
                raise SandboxFailure("the host keeps killing the evaluation's processes") from None
            _log.warning("Evaluating again: %s", cause)
            restarts += 1
        except Contention as cause:
            _log.info("Evaluating again, alone: %s", cause)
            alone = True
        except GpuBusyBesideSubmission as cause:
            _log.info("Evaluating again, alone: %s", cause)
            state.was_gpu_busy = alone = True


def _run_in_new_processes(
    state: EvaluationState, device: SharedDevice, device_handle: DeviceHandle, history: CalibrationHistory
) -> list[CaseRecord]:
    """Run the phases once, and turn each failure into the exception that says whose fault it was."""
    try:
        with device.open_pair(device_handle) as pair:
            rounds = RoundRunner(pair, device.processes, device_handle, state.rules)
            try:
                records = run_phases(state, rounds, history)
                device.record_memory_use(state.problem.source, max(record.call_bytes for record in records))
                return records
            except Refusal as refusal:
                # A lack of memory can look like any failure, so look for it while the processes are alive.
                if device_handle.was_shared and (
                    refusal.verdict in LOAD_DEPENDENT_VERDICTS or device.is_nearly_full()
                ):
                    raise Contention(str(refusal)) from None
                raise _explain_refusal(state, rounds, refusal) from None
            finally:
                state.extensions = state.extensions or rounds.candidate.extensions
                # Even an accepted run is void: the submission may have fallen back on a slower kernel.
                if pair.candidate.was_killed or pair.referee.was_killed:
                    raise KilledByHost("one of its processes was killed")
    except (RefereeFailure, SandboxFailure) as failure:
        if device_handle.was_shared:
            raise Contention(str(failure)) from None
        if isinstance(failure, SandboxFailure):
            raise
        state.suspects = frozenset({"triton"})
        budgets = state.budgets.fresh_copy()
        instructions = rounds.referee.history if rounds.has_candidate else []
        raise attribute_fault(failure, instructions, device.processes, budgets) from None


def _explain_refusal(state: EvaluationState, rounds: RoundRunner, refusal: Refusal) -> Refusal:
    """Return the refusal as it is to be reported, and record which toolchains could have caused it."""
    candidate, code = rounds.candidate, state.extracted.code if state.extracted else ""
    message = with_caught_error(str(refusal), candidate.caught_error)
    if rounds.processes.gpu is None and needs_a_gpu(refusal, candidate, code):
        refusal, message = Refusal(Verdict.UNSUPPORTED, ""), f"{_NEEDS_A_GPU}\n{message}"
    state.suspects = suspects_of(refusal, candidate, code)
    return refusal.reworded(message)
