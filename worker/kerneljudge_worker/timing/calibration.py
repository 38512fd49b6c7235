"""Calibration: measuring the clock's overhead on a GPU, which is its reading for a call of almost no work."""

import contextlib
import functools
import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kerneljudge_sandbox.supervisor.launcher import SandboxFailure
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.baseline_round import run_baseline_round
from kerneljudge_worker.rounds.case_record import CaseRecord, PassTimes
from kerneljudge_worker.rounds.referee_proxy import RefereeFailure
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.estimates import estimate
from kerneljudge_worker.timing.history import RECENT_S, CalibrationHistory
from kerneljudge_worker.timing.sampling import RunRound, Sampler

SHORTEST_US = 4.0
"""The shortest time that is reported. Differences between shorter calls would be mostly the clock's noise."""

_BUDGET_S = 60
_CALLS = 16
_KEPT_S = 60  # For the calibration of a referee that serves several evaluations.
# A reading was interrupted if it is this much above the shortest.
_INTERRUPTED_FACTOR = 1.05
_INTERRUPTED_US = 5
_SMALL_CALL_BYTES = 256 << 10


@dataclass(frozen=True)
class Calibration:
    """How a clock's readings become times."""

    overhead_us: float = 0
    uncertainty_us: float = 0

    def times_of(self, readings_us: list[float]) -> list[float]:
        return list(map(self._time_of, readings_us))

    def _time_of(self, reading_us: float) -> float:
        if isinstance(reading_us, PassTimes):  # Each pass has the overhead.
            return PassTimes(self._time_of(reading_us.forward_us), self._time_of(reading_us.backward_us))
        return max(reading_us - self.overhead_us, SHORTEST_US)


class Calibrator:
    """The source of one evaluation's calibrations. On the CPU nothing is subtracted.

    The overhead differs by a microsecond or two between pairs of processes, as if more or less of their
    contexts stayed in the cache. Only a call that touches very little memory shows that difference. So a
    small call gets its own pair's overhead, and any other gets the usual one of this GPU.
    """

    def __init__(self, rounds: RoundRunner, sampler: Sampler, history: CalibrationHistory) -> None:
        self._rounds = rounds
        self._sampler = sampler
        self._history = history
        self._of_candidate = self._usual = Calibration()

    def calibrate(self, expected_bytes: int = 0) -> None:
        """Calibrate the clock that times the submission, on a GPU. Call it before the submission is loaded.

        Too large an overhead would shorten every time. Work that another submission has left on the GPU could
        cause that, so beside other evaluations the overhead must be about as low as it has been.

        `expected_bytes` is the size of a call and the weights, if it is known. A large one may need no turn.
        """
        rounds, sampler, history = self._rounds, self._sampler, self._history
        referee = rounds.pair.referee
        # An untrusted referee adds nothing to the history. It can only show that the overhead has changed.
        is_confirmed = not referee.is_trusted and time.monotonic() - referee.confirmed_at < RECENT_S
        may_skip = expected_bytes >= _SMALL_CALL_BYTES and (
            history.is_settled or is_confirmed or rounds.device_handle.is_held_up
        )
        if may_skip and history.uncertainty_us is not None:
            self._of_candidate = self._usual = Calibration(history.usual_overhead_us, history.uncertainty_us)
            return
        at_most_us = history.highest_plausible_us if sampler.is_shared else math.inf
        turn = functools.partial(sampler.turn, is_first=True)
        with _as_our_own_work(rounds):
            found = _calibration_of(
                self._measure(lambda: rounds.run_calibration_round(_CALLS, turn), at_most_us)
            )
        if referee.is_trusted:
            history.add_overhead(found.overhead_us, found.uncertainty_us)
        self._of_candidate = self._usual = found
        if history.agrees_with(found.overhead_us):
            referee.confirmed_at = time.monotonic()
            self._usual = replace(found, overhead_us=history.usual_overhead_us)

    def for_submission(self, record: CaseRecord) -> Calibration:
        return self._of_candidate if self._is_small(record) else self._usual

    def for_baselines(self, record: CaseRecord) -> Calibration:
        """Call it once the referee has warmed the baselines up."""
        if not self._is_small(record):
            return self._usual
        rounds, referee = self._rounds, self._rounds.pair.referee
        if time.monotonic() - referee.calibrated_at > _KEPT_S:
            run_round = functools.partial(run_baseline_round, rounds, None, _CALLS, self._sampler.turn)
            referee.overheads_us, referee.calibrated_at = self._measure(run_round, math.inf), time.monotonic()
        return _calibration_of(referee.overheads_us)

    def _is_small(self, record: CaseRecord) -> bool:
        is_on_gpu = self._rounds.processes.gpu is not None
        return is_on_gpu and record.call_bytes + record.weight_bytes < _SMALL_CALL_BYTES

    def _measure(self, run_round: RunRound, at_most_us: float) -> list[float]:
        """Return the uninterrupted readings of a round."""

        def is_plausible(readings_us: list[float]) -> bool:
            kept_us = _uninterrupted(readings_us)
            return 2 * len(kept_us) >= len(readings_us) and statistics.median(kept_us) <= at_most_us

        with self._sampler.expecting(0):
            return _uninterrupted(self._sampler.run_undisturbed(run_round, is_plausible))


def _calibration_of(readings_us: list[float]) -> Calibration:
    found = estimate(readings_us)
    low_us, high_us = found.interval_us
    return Calibration(found.median_us, uncertainty_us=(high_us - low_us) / 2)


def _uninterrupted(readings_us: list[float]) -> list[float]:
    limit_us = _INTERRUPTED_FACTOR * min(readings_us) + _INTERRUPTED_US
    return [reading_us for reading_us in readings_us if reading_us <= limit_us]


@contextlib.contextmanager
def _as_our_own_work(rounds: RoundRunner) -> Iterator[None]:
    """Charge the block to no budget of the submission's, and make any failure in it ours."""
    budgets = rounds.device_handle.budgets
    try:
        with budgets.running_for(_BUDGET_S), budgets.phase_timer.measuring("time"):
            yield
    except (Refusal, RefereeFailure) as error:
        raise SandboxFailure(f"the calibration failed: {error}") from None
