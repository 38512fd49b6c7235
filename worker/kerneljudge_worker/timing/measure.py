"""The timing of a case: the submission beside its baselines, and then the baselines alone."""

import random
import statistics
import time

from kerneljudge_sandbox.ipc.referee_messages import (
    CallsPrepared,
    PrepareCalls,
    TimedOnHost,
    TimeOnHost,
    Variant,
)
from kerneljudge_worker.device.admission import MAX_ROUND_BYTES, MAX_ROUND_CALLS
from kerneljudge_worker.rounds.case_record import AuditFinding, CaseRecord
from kerneljudge_worker.rounds.runner import Round, RoundRunner
from kerneljudge_worker.timing.audit import Auditor
from kerneljudge_worker.timing.calibration import prepare_audits, round_trip_us
from kerneljudge_worker.timing.estimates import has_enough
from kerneljudge_worker.timing.history import CalibrationHistory
from kerneljudge_worker.timing.interference import InterferenceGuard
from kerneljudge_worker.timing.spot_checks import SpotChecks

_MAX_ROUND_US = 100_000
_SURPRISE_CHECK_SHARE = 1 / 8
_COSTLY_S = 0.15
_ALONE_S = 0.15
_ALONE_CALLS = 24
_SLOWED = 1.03


class CaseTimer:
    """The timer of one evaluation's cases. Call `calibrate`, then `time_case`, then `finish_case`."""

    def __init__(self, rounds: RoundRunner, history: CalibrationHistory, seed: str) -> None:
        self._rounds = rounds
        self._processes = rounds.processes
        self._history = history
        self._secret = random.Random(f"surprises {seed}")
        self._auditor: Auditor | None = None
        self._round_trip_us = 0.0
        self.interference = InterferenceGuard(rounds, history)

    def warm_up_audits(self) -> None:
        """Get the first audit's slow set-up done before the device is taken from other evaluations."""
        with self._rounds.device_handle.budgets.calibrating():
            prepare_audits(self._rounds)

    def calibrate(self) -> None:
        """Measure what an empty call costs on the outside clock. Call it before the submission is loaded."""
        budgets = self._rounds.device_handle.budgets
        with budgets.calibrating(), budgets.phase_timer.measuring("time"):
            if self._processes.gpu is None:
                self._round_trip_us = round_trip_us(self._rounds)
            else:
                self._auditor = Auditor(self._rounds, self._history)
                self.interference.calibrate()

    @property
    def has_slow_baselines(self) -> bool:
        """Whether a baseline needs long work on the CPU, for `prepare_baselines` to do."""
        rules = self._rounds.rules
        return bool({"compile", "cpu"} & {rules.baseline, *rules.other_baselines})

    def prepare_baselines(self, record: CaseRecord) -> None:
        """Do the baselines' work on the CPU, before the GPU is taken from other evaluations."""
        self._rounds.enter_case(record)
        self._rounds.referee.warm_baselines(self._rounds.device_handle.yield_to_waiters)
        if "cpu" in self._rounds.rules.other_baselines:
            record.host_us = self._rounds.referee.ask(TimeOnHost(), TimedOnHost).times_us

    def time_case(self, record: CaseRecord, sampling_s: float) -> None:
        """Sample the submission and its baselines, and gather the audit's readings.

        Profiled calls and input variants come at secret moments, so no call is known to be safe from them.
        """
        rounds = self._rounds
        warm_up = rounds.run_round(record, ["given"], "timed")
        self.interference.accepts([warm_up.ran.times_us, *warm_up.prepared.baselines_us.values()])
        calls = self._calls_per_round(warm_up)
        record.profiles.clear()
        while not self._sample(record, calls, sampling_s):
            record.times_us, record.baselines_us = [], {}
        rounds.profile_call(record)
        for variant in record.variants:
            rounds.run_round(record, [variant], "timed")
        if self._auditor:
            self._auditor.gather(record, lambda: self._variants(record, calls))

    def finish_case(self, record: CaseRecord) -> None:
        """Time the baselines alone, and conclude the audit.

        Call it once the candidate is gone, since kernels that it had queued ran on while it was frozen.
        """
        if self._auditor and self._processes.peaks:
            self._time_baselines_alone(record)
            record.finding = self._auditor.conclude(record, self._processes.peaks)
        else:
            time_us = statistics.median(record.times_us)
            record.finding = AuditFinding(time_us, time_us, self._round_trip_us, is_measured_outside=True)

    def _sample(self, record: CaseRecord, calls: int, sampling_s: float) -> bool:
        """Run timed rounds until there are enough samples. Returns False if they were disturbed."""
        started, checks = time.monotonic(), SpotChecks(self._secret, needed=self._auditor is not None)
        is_done = False
        while checks.needs_more or not is_done:
            finished = self._rounds.run_round(
                record, self._variants(record, calls), "timed", spot_check=checks.is_due()
            )
            _keep_times(record, finished)
            series, spent_s = _series(record), time.monotonic() - started
            is_done = has_enough(series, out_of_time=spent_s > sampling_s, are_costly=spent_s > _COSTLY_S)
            if not self.interference.accepts(series, is_complete=is_done):
                return False
            checks.add_round(finished.ran.times_us, finished.passed.spot_check_us)
            if self._processes.gpu and (clocks := self._processes.gpu.clocks()):
                record.clocks.append(clocks)
            if self._secret.random() < _SURPRISE_CHECK_SHARE:
                self._rounds.profile_call(record)
        return True

    def _time_baselines_alone(self, record: CaseRecord) -> None:
        referee, prepare = self._rounds.referee, PrepareCalls(variants=["given"], run_mode="timed")
        self._rounds.enter_case_without_candidate(record)
        alone: dict[str, list[float]] = {name: [] for name in record.baselines_us}
        deadline, calls = time.monotonic() + _ALONE_S, 0
        while calls < 3 or (
            calls < _ALONE_CALLS and time.monotonic() < deadline and _may_differ(record, alone)
        ):
            for name, times_us in referee.ask(prepare, CallsPrepared).baselines_us.items():
                alone.setdefault(name, []).extend(times_us)
            calls += 1
        record.baselines_us = {
            name: choose_baseline_samples(times, alone[name]) for name, times in record.baselines_us.items()
        }

    def _variants(self, record: CaseRecord, calls: int) -> list[Variant]:
        """Draw the input variant of each call in a round. Most get the problem's own inputs."""
        secret, variants = self._secret, record.variants
        return [
            secret.choice(variants) if variants and secret.random() < _SURPRISE_CHECK_SHARE else "given"
            for _ in range(calls)
        ]

    def _calls_per_round(self, warm_up: Round) -> int:
        if self._processes.gpu is None:
            return 1  # The outside clock cannot tell the calls of a round apart.
        fitting = min(
            MAX_ROUND_BYTES // max(warm_up.prepared.used_bytes, 1),
            int(_MAX_ROUND_US // warm_up.ran.times_us[0]),
        )
        return max(1, min(MAX_ROUND_CALLS, fitting))


def choose_baseline_samples(interleaved_us: list[float], alone_us: list[float]) -> list[float]:
    """Return a baseline's samples from beside the submission, unless it is clearly faster alone."""
    slowed = alone_us and statistics.median(interleaved_us) > _SLOWED * statistics.median(alone_us)
    return alone_us if slowed else interleaved_us


def _may_differ(record: CaseRecord, alone: dict[str, list[float]]) -> bool:
    """Return whether a baseline's samples so far leave open that the submission slowed it down."""
    return any(
        statistics.median(times_us) > _SLOWED * min(alone[name], default=0)
        for name, times_us in record.baselines_us.items()
    )


def _series(record: CaseRecord) -> list[list[float]]:
    """Return the samples that the score depends on: the submission's, and the first baseline's."""
    return [record.times_us, next(iter(record.baselines_us.values()), [])]


def _keep_times(record: CaseRecord, finished: Round) -> None:
    record.times_us += finished.for_given_inputs(finished.ran.times_us)
    for name, times_us in finished.prepared.baselines_us.items():
        record.baselines_us.setdefault(name, []).extend(finished.for_given_inputs(times_us))
