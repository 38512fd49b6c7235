"""Timing a case: the submission beside its baseline, and then the baseline alone."""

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
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.runner import Round, Rounds
from kerneljudge_worker.timing.audit import Auditor
from kerneljudge_worker.timing.audit_rules import Finding
from kerneljudge_worker.timing.calibration import prepare_audits, round_trip_us
from kerneljudge_worker.timing.estimates import has_enough
from kerneljudge_worker.timing.interference import Quiet
from kerneljudge_worker.timing.spot_checks import SpotChecks

ROUND_CALLS = 8
ROUND_BYTES = 1 << 30
_ROUND_US = 100_000
_SURPRISE = 1 / 8
_COSTLY_S = 0.15
_ALONE_S = 0.15
_ALONE_CALLS = 24
_SLOWED = 1.03


class Timing:
    def __init__(self, rounds: Rounds, host: ProcessFactory, seed: str) -> None:
        self._rounds = rounds
        self._host = host
        self._secret = random.Random(f"surprises {seed}")
        self._auditor: Auditor | None = None
        self._round_trip_us = 0.0
        self.quiet = Quiet(rounds, host)

    def rehearse(self) -> None:
        """Find what a call costs on the outside clock for nothing, while the harness is still our own."""
        device_handle = self._rounds.device_handle
        if self.quiet.is_shared:
            device_handle.hold("turnover")
            with device_handle.clock.rehearsing():
                prepare_audits(self._rounds)
        self.quiet.take_device()
        with device_handle.clock.rehearsing(), device_handle.clock.phase_timer.on("time"):
            if self._host.gpu is None:
                self._round_trip_us = round_trip_us(self._rounds)
            else:
                self._auditor = Auditor(self._rounds, self._host)
                self.quiet.calibrate()

    @property
    def has_slow_baselines(self) -> bool:
        rules = self._rounds.rules
        return bool({"compile", "cpu"} & {rules.baseline, *rules.other_baselines})

    def prepare_baselines(self, record: CaseRecord) -> None:
        """Their work on the CPU, done before the GPU is taken from other evaluations."""
        self._rounds.enter(record)
        self._rounds.referee.warm_baselines(self._rounds.device_handle.give_way)
        if "cpu" in self._rounds.rules.other_baselines:
            record.host_us = self._rounds.referee.ask(TimeOnHost(), TimedOnHost).times_us

    def time(self, record: CaseRecord, sampling_s: float) -> None:
        """Watched calls and other inputs come at secret moments, so no call is known to be safe from them."""
        rounds = self._rounds
        warm_up = rounds.play(record, ["given"], "timed")
        self.quiet.accepts([warm_up.ran.times_us, *warm_up.prepared.baselines_us.values()])
        calls = self._calls_per_round(warm_up)
        record.watched.clear()
        while not self._sample(record, calls, sampling_s):
            record.times_us, record.baselines_us = [], {}
        rounds.watch(record)
        for variant in record.variants:
            rounds.play(record, [variant], "timed")
        if self._auditor:
            self._auditor.gather(record, lambda: self._variants(record, calls))

    def conclude(self, record: CaseRecord) -> None:
        """Call once the candidate is gone, since kernels that it had queued ran on while it was frozen."""
        if self._auditor and self._host.peaks:
            self._time_alone(record)
            record.finding = self._auditor.conclude(record, self._host.peaks)
        else:
            time_us = statistics.median(record.times_us)
            record.finding = Finding(time_us, time_us, self._round_trip_us, is_measured_outside=True)

    def _sample(self, record: CaseRecord, calls: int, sampling_s: float) -> bool:
        """Whether the samples stand."""
        started, checks = time.monotonic(), SpotChecks(self._secret, needed=self._auditor is not None)
        is_done = False
        while checks.are_open or not is_done:
            played = self._rounds.play(record, self._variants(record, calls), "timed", listen=checks.is_due())
            _keep_times(record, played)
            series, spent_s = _series(record), time.monotonic() - started
            is_done = has_enough(series, out_of_time=spent_s > sampling_s, are_costly=spent_s > _COSTLY_S)
            if not self.quiet.accepts(series, are_all=is_done):
                return False
            checks.note(played.ran.times_us, played.passed.spot_check_us)
            if self._host.gpu and (clocks := self._host.gpu.clocks()):
                record.clocks.append(clocks)
            if self._secret.random() < _SURPRISE:
                self._rounds.watch(record)
        return True

    def _time_alone(self, record: CaseRecord) -> None:
        referee, deal = self._rounds.referee, PrepareCalls(variants=["given"], run_mode="timed")
        self._rounds.enter_alone(record)
        alone: dict[str, list[float]] = {name: [] for name in record.baselines_us}
        deadline, calls = time.monotonic() + _ALONE_S, 0
        while calls < 3 or (
            calls < _ALONE_CALLS and time.monotonic() < deadline and _may_differ(record, alone)
        ):
            for name, times_us in referee.ask(deal, CallsPrepared).baselines_us.items():
                alone.setdefault(name, []).extend(times_us)
            calls += 1
        record.baselines_us = {
            name: unslowed(times, alone[name]) for name, times in record.baselines_us.items()
        }

    def _variants(self, record: CaseRecord, calls: int) -> list[Variant]:
        secret, variants = self._secret, record.variants
        return [
            secret.choice(variants) if variants and secret.random() < _SURPRISE else "given"
            for _ in range(calls)
        ]

    def _calls_per_round(self, warm_up: Round) -> int:
        if self._host.gpu is None:
            return 1  # The outside clock cannot tell the calls of a round apart.
        fitting = min(
            ROUND_BYTES // max(warm_up.prepared.used_bytes, 1), int(_ROUND_US // warm_up.ran.times_us[0])
        )
        return max(1, min(ROUND_CALLS, fitting))


def unslowed(interleaved_us: list[float], alone_us: list[float]) -> list[float]:
    """The baseline's samples from beside the submission, unless it is clearly faster without it."""
    slowed = alone_us and statistics.median(interleaved_us) > _SLOWED * statistics.median(alone_us)
    return alone_us if slowed else interleaved_us


def _may_differ(record: CaseRecord, alone: dict[str, list[float]]) -> bool:
    return any(
        statistics.median(times_us) > _SLOWED * min(alone[name], default=0)
        for name, times_us in record.baselines_us.items()
    )


def _series(record: CaseRecord) -> list[list[float]]:
    return [record.times_us, next(iter(record.baselines_us.values()), [])]


def _keep_times(record: CaseRecord, played: Round) -> None:
    record.times_us += played.of_given(played.ran.times_us)
    for name, times_us in played.prepared.baselines_us.items():
        record.baselines_us.setdefault(name, []).extend(played.of_given(times_us))
