"""Calibration: calls of almost no work, by a candidate that has seen no submission.

If they fail, the fault is ours.
"""

import contextlib
import statistics
from collections.abc import Iterator

from kerneljudge_sandbox.ipc.referee_messages import ClockReading, RefereeOverhead, TimeRefereeOverhead
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.device.process_pool import ProcessPair
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.rules import Rules
from kerneljudge_worker.rounds.runner import RoundRunner

_AUDITED_CALLS = 16
_ROUND_TRIPS = 3


def round_trip_us(rounds: RoundRunner) -> float:
    """Return the time of an empty call on the CPU, which is the resolution of timing there."""
    with _as_sandbox_failure():
        return statistics.median(
            rounds.run_calibration_round(1, "timed").ran.times_us[0] for _ in range(_ROUND_TRIPS)
        )


def prepare_audits(rounds: RoundRunner) -> None:
    """Run a first audit, since that maps memory and so waits for the driver while other processes start."""
    with _as_sandbox_failure():
        rounds.run_calibration_round(1, "audited")


def empty_audit(rounds: RoundRunner) -> tuple[list[ClockReading], RefereeOverhead]:
    """Return the readings of audited calls of no work, and the time of the referee's own part in them."""
    with _as_sandbox_failure():
        readings = rounds.run_calibration_round(_AUDITED_CALLS, "audited").passed.readings
        return readings, rounds.referee.ask(TimeRefereeOverhead(), RefereeOverhead)


def empty_audit_in_new_processes(
    processes: ProcessFactory, device_handle: DeviceHandle, rules: Rules
) -> tuple[list[ClockReading], RefereeOverhead]:
    """Like `empty_audit`, with a referee and a candidate that are started for it."""
    with device_handle.budgets.calibrating(), ProcessPair.start(processes) as pair:
        return empty_audit(RoundRunner(pair, processes, device_handle, rules))


@contextlib.contextmanager
def _as_sandbox_failure() -> Iterator[None]:
    try:
        yield
    except (Refusal, RefereeFailure) as error:
        raise SandboxFailure(f"the calibration failed: {error}") from None
