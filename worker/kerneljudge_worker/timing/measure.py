"""The timing of a case: first the submission, and once the candidate has ended, the baselines."""

import random

from kerneljudge_sandbox.ipc.referee_messages import BaselineRan, TimeCpuBaseline, Variant
from kerneljudge_worker.device.admission import MAX_ROUND_BYTES, MAX_ROUND_CALLS
from kerneljudge_worker.exceptions import GpuBusy, GpuBusyBesideSubmission
from kerneljudge_worker.rounds.baseline_round import run_baseline_round
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.calibration import Calibrator
from kerneljudge_worker.timing.estimates import ENOUGH_SAMPLES
from kerneljudge_worker.timing.history import CalibrationHistory
from kerneljudge_worker.timing.sampling import Sampler

_MAX_ROUND_US = 150_000
_SURPRISE_CHECK_SHARE = 1 / 8
_HOST_CALLS = 3
# A call is slow if it takes this long, and this many times as long as the reference.
_SLOW_US = 50_000
_SLOW_FACTOR = 10


class CaseTimer:
    """The timer of one evaluation's cases. Calibrate it, and call `time_case` and then `time_baselines`.

    `was_busy_before` says that in an earlier run the GPU was busy beside this submission.
    """

    def __init__(
        self, rounds: RoundRunner, history: CalibrationHistory, seed: str, *, was_busy_before: bool
    ) -> None:
        self.sampler = Sampler(rounds.device_handle, rounds.processes.contention)
        self.calibrator = Calibrator(rounds, self.sampler, history)
        self._rounds = rounds
        self._secret = random.Random(f"surprises {seed}")
        self._was_busy_before = was_busy_before
        self._untimed_variants: list[Variant] = []
        self._is_warm = False

    def time_case(self, record: CaseRecord, sampling_s: float) -> None:
        """Sample the submission's time, and the host's.

        Profiled calls and input variants come at secret moments, so no call is known to be safe from them.
        """
        slow_us = max(_SLOW_US, _SLOW_FACTOR * record.reference_us)
        is_slow = record.call_us > slow_us and self._rounds.processes.gpu is not None
        calls = self._calls_per_round(record, record.call_us)
        self._untimed_variants, self._is_warm = list(record.variants), is_slow
        with self.sampler.expecting(record.kernels_us):
            record.times_us = self._sample(record, calls, sampling_s, is_slow=is_slow)
            uncertainty_us = self.calibrator.for_submission(record).uncertainty_us
            record.uncertainty_us = self._rounds.rules.passes * uncertainty_us
            if is_slow and min(record.times_us) > slow_us:
                record.host_us = record.host_us or record.profiled_host_us
                return  # Whatever corners it has cut in its timed calls, they have gained it nothing.
            if is_slow:  # It only seemed so.
                record.times_us = self._sample(record, calls, sampling_s, is_slow=False)
            record.profiles.clear()  # Their times were taken beside other evaluations.
            self._rounds.profile_call(record, self.sampler.turn)
            while self._untimed_variants:
                self.sampler.run_whole(lambda: self._run_round(record, self._untimed_variants[:calls]))
            if 2 * len(record.host_us) < len(record.times_us):  # Most calls were still running at the gate.
                record.host_us = [self._time_on_the_host(record) for _ in range(min(calls, _HOST_CALLS))]

    def time_baselines(self, record: CaseRecord, sampling_s: float) -> None:
        """Sample each baseline's time. The candidate must have ended, so that it cannot slow them."""
        rounds = self._rounds
        rounds.enter_case(record)
        names = rounds.referee.warm_baselines(1 + ENOUGH_SAMPLES if rounds.processes.gpu else 0)
        has_cpu = "cpu" in rounds.rules.other_baselines
        cpu_us = rounds.referee.ask(TimeCpuBaseline(), BaselineRan).times_us if has_cpu else []
        self.sampler.renew_patience()
        record.baselines_us = {name: self._sample_baseline(record, name, sampling_s) for name in names}
        record.baselines_us |= {"cpu": cpu_us} if cpu_us else {}

    def _sample(self, record: CaseRecord, calls: int, sampling_s: float, *, is_slow: bool) -> list[float]:
        def run_round() -> list[float]:
            times_us = self._run_round(record, self._draw_variants(record, calls))
            if not is_slow and self._secret.random() < _SURPRISE_CHECK_SHARE:
                self._rounds.profile_call(record)
            return times_us

        try:
            return self.sampler.sample(run_round, sampling_s, is_slow=is_slow)
        except GpuBusy as error:
            if not self._was_busy_before:
                raise GpuBusyBesideSubmission(str(error)) from None
            # In both runs it became busy only with the submission, so that work is its own, and counts.
            return self.sampler.sample(run_round, sampling_s, needs_quiet=False, is_slow=is_slow)

    def _sample_baseline(self, record: CaseRecord, name: str, sampling_s: float) -> list[float]:
        calibration = self.calibrator.for_baselines(record)
        calls = min(self._calls_per_round(record, record.reference_us), 1 + ENOUGH_SAMPLES)
        warm_up_calls = 1

        def run_round() -> list[float]:
            nonlocal calls, warm_up_calls
            readings_us = run_baseline_round(
                self._rounds, name, calls, self.sampler.turn, record.reference_us
            )
            times_us, warm_up_calls = calibration.times_of(readings_us[warm_up_calls:]), 0
            calls = min(self._calls_per_round(record, min(readings_us)), ENOUGH_SAMPLES)
            return times_us

        with self.sampler.expecting(min(*record.times_us, record.reference_us)):
            return self.sampler.sample(run_round, sampling_s)

    def _run_round(self, record: CaseRecord, variants: list[Variant]) -> list[float]:
        """Run a timed round, and return the times of the calls that had the problem's own inputs."""
        finished = self._rounds.run_round(record, variants, "timed", turn=self.sampler.turn)
        self._untimed_variants = [variant for variant in self._untimed_variants if variant not in variants]
        record.host_us += finished.ran.host_us
        gpu = self._rounds.processes.gpu
        if gpu and (clocks := gpu.clocks()):
            record.clocks.append(clocks)
        times_us = self.calibrator.for_submission(record).times_of(finished.readings_for_given_inputs_us)
        was_warm, self._is_warm = self._is_warm, True
        if was_warm:
            return times_us
        return [] if finished.ran.has_new_outputs else times_us[1:]  # Until they are shared, they are copied.

    def _time_on_the_host(self, record: CaseRecord) -> float:
        finished = self._rounds.run_round(record, ["given"], "plain", turn=self.sampler.turn)
        return min(finished.ran.host_us, default=0)

    def _draw_variants(self, record: CaseRecord, calls: int) -> list[Variant]:
        """Draw the input variant of each call in a round. Most get the problem's own inputs."""
        secret, untimed = self._secret, self._untimed_variants
        if untimed and calls > 2 * len(untimed):
            variants: list[Variant] = ["given"] * calls
            variants[: len(untimed)] = untimed
            secret.shuffle(variants)
            return variants
        choices = untimed or record.variants
        return [
            secret.choice(choices) if choices and secret.random() < _SURPRISE_CHECK_SHARE else "given"
            for _ in range(calls)
        ]

    def _calls_per_round(self, record: CaseRecord, call_us: float) -> int:
        if self._rounds.processes.gpu is None:
            return 1  # There the worker times a whole round.
        fitting = min(MAX_ROUND_BYTES // max(record.call_bytes, 1), int(_MAX_ROUND_US // max(call_us, 1)))
        return max(1, min(MAX_ROUND_CALLS, fitting))
