"""Calibration: measuring what the clock reads for a call of almost no work, so that it can be subtracted."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kerneljudge_sandbox.ipc.candidate_messages import MAX_CALLS
from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.estimates import estimate
from kerneljudge_worker.timing.history import CalibrationHistory
from kerneljudge_worker.timing.sampling import Sampler

SHORTEST_US = 2.0
"""The shortest time that is reported. The clock cannot tell a shorter call from a calibration call."""

_CPU_CALLS = 3
# A reading was interrupted if it is this much above the shortest.
_INTERRUPTED_FACTOR = 1.05
_INTERRUPTED_US = 5
_CONTEXTS_DIFFER_US = 2.5


@dataclass(frozen=True)
class Calibration:
    """How a clock's readings become times."""

    overhead_us: float = 0
    resolution_us: float = 0

    def times_of(self, readings_us: list[float]) -> list[float]:
        return [max(reading_us - self.overhead_us, SHORTEST_US) for reading_us in readings_us]


def warm_up_candidate(rounds: RoundRunner) -> None:
    """Make a first timed call, since that maps memory and so waits for the driver while processes start."""
    with _as_our_own_work(rounds):
        rounds.run_calibration_round(1)


def calibrate_candidate(rounds: RoundRunner, sampler: Sampler, history: CalibrationHistory) -> Calibration:
    """Calibrate the clock that times the submission. Call it before the submission is loaded.

    Too large an overhead would shorten every time. Work that another submission has left on the GPU could
    cause that, so beside other evaluations the overhead must be as low as it was before.
    """
    with _as_our_own_work(rounds):
        if rounds.processes.gpu is None:
            empty_us = statistics.median(rounds.run_calibration_round(1)[0] for _ in range(_CPU_CALLS))
            return Calibration(resolution_us=empty_us)
        sampler.record_flush_time()
        least_us = history.least_overhead_us if sampler.is_shared else math.inf
        calibration = _calibrate(sampler, rounds.run_calibration_round, least_us + _CONTEXTS_DIFFER_US)
        history.least_overhead_us = min(least_us, calibration.overhead_us)
        return calibration


def calibrate_baselines(rounds: RoundRunner, sampler: Sampler) -> Calibration:
    """Calibrate the clock that times the baselines."""
    if rounds.processes.gpu is None:
        return Calibration()
    return _calibrate(sampler, lambda calls: rounds.run_baseline_round(None, calls), math.inf)


def _calibrate(sampler: Sampler, run_round: Callable[[int], list[float]], at_most_us: float) -> Calibration:
    def is_plausible(readings_us: list[float]) -> bool:
        kept_us = _uninterrupted(readings_us)
        return 2 * len(kept_us) >= len(readings_us) and statistics.median(kept_us) <= at_most_us

    found = estimate(_uninterrupted(sampler.run_undisturbed(lambda: run_round(MAX_CALLS), is_plausible)))
    return Calibration(found.median_us, resolution_us=found.interval_us[1] - found.interval_us[0])


def _uninterrupted(readings_us: list[float]) -> list[float]:
    limit_us = _INTERRUPTED_FACTOR * min(readings_us) + _INTERRUPTED_US
    return [reading_us for reading_us in readings_us if reading_us <= limit_us]


@contextlib.contextmanager
def _as_our_own_work(rounds: RoundRunner) -> Iterator[None]:
    """Charge the block to no budget of the submission's, and make any failure in it ours."""
    try:
        with rounds.device_handle.budgets.calibrating():
            yield
    except (Refusal, RefereeFailure) as error:
        raise SandboxFailure(f"the calibration failed: {error}") from None
