"""The timing of a case: first the submission, and once the candidate has ended, the baselines."""

import functools
import random

from kerneljudge_sandbox.ipc.referee_messages import BaselineRan, TimeCpuBaseline, Variant
from kerneljudge_worker.device.admission import MAX_ROUND_BYTES, MAX_ROUND_CALLS
from kerneljudge_worker.exceptions import GpuBusy, GpuBusyBesideSubmission
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing.calibration import Calibrator
from kerneljudge_worker.timing.history import CalibrationHistory
from kerneljudge_worker.timing.sampling import Sampler

_MAX_ROUND_US = 100_000
_SURPRISE_CHECK_SHARE = 1 / 8
_HOST_CALLS = 3


class CaseTimer:
    """The timer of one evaluation's cases. Calibrate it, and call `time_case` and then `time_baselines`.

    `was_busy_before` says that in an earlier run the GPU was busy beside this submission.
    """

    def __init__(
        self, rounds: RoundRunner, history: CalibrationHistory, seed: str, *, was_busy_before: bool
    ) -> None:
        self.sampler = Sampler(rounds, history)
        self.calibrator = Calibrator(rounds, self.sampler, history)
        self._rounds = rounds
        self._secret = random.Random(f"surprises {seed}")
        self._was_busy_before = was_busy_before

    def time_case(self, record: CaseRecord, sampling_s: float) -> None:
        """Sample the submission's time, and the host's.

        Profiled calls and input variants come at secret moments, so no call is known to be safe from them.
        """
        rounds = self._rounds
        (warm_up_us,) = rounds.run_round(record, ["given"], "timed").readings_us
        calls = self._calls_per_round(record, warm_up_us)
        record.profiles.clear()
        run_round = functools.partial(self._run_round, record, calls)
        try:
            record.times_us = self.sampler.sample(run_round, sampling_s)
        except GpuBusy as error:
            if not self._was_busy_before:
                raise GpuBusyBesideSubmission(str(error)) from None
            # In both runs it became busy only with the submission, so that work is its own, and counts.
            record.times_us = self.sampler.sample(run_round, sampling_s, needs_quiet=False)
        record.uncertainty_us = self.calibrator.for_submission(record).uncertainty_us
        rounds.profile_call(record)
        for start in range(0, len(record.variants), calls):
            rounds.run_round(record, record.variants[start : start + calls], "timed")
        if 2 * len(record.host_us) < len(record.times_us):  # Most calls were still running at the gate.
            plain = (rounds.run_round(record, ["given"], "plain") for _ in range(min(calls, _HOST_CALLS)))
            record.host_us = [time_us for finished in plain for time_us in finished.ran.host_us]

    def time_baselines(self, record: CaseRecord, sampling_s: float) -> None:
        """Sample each baseline's time. The candidate must have ended, so that it cannot slow them."""
        rounds, device = self._rounds, self._rounds.device_handle
        asked = {rounds.rules.baseline, *rounds.rules.other_baselines}
        if asked & {"compile", "cpu"}:  # They need long work on the CPU, which others must not wait for.
            device.hold("shared")
        rounds.enter_case(record)
        names = rounds.referee.warm_baselines(device.yield_to_waiters)
        cpu_us = rounds.referee.ask(TimeCpuBaseline(), BaselineRan).times_us if "cpu" in asked else []
        self.sampler.lock_for_timing()
        self.sampler.renew_patience()
        record.baselines_us = {name: self._sample_baseline(record, name, sampling_s) for name in names}
        record.baselines_us |= {"cpu": cpu_us} if cpu_us else {}

    def _sample_baseline(self, record: CaseRecord, name: str, sampling_s: float) -> list[float]:
        calibration, run_round = self.calibrator.for_baselines(record), self._rounds.run_baseline_round
        (warm_up_us,) = calibration.times_of(run_round(name, 1))
        self.sampler.lock_for_timing(warm_up_us)
        calls = self._calls_per_round(record, warm_up_us)
        return self.sampler.sample(lambda: calibration.times_of(run_round(name, calls)), sampling_s)

    def _run_round(self, record: CaseRecord, calls: int) -> list[float]:
        """Run a timed round, and return the times of the calls that had the problem's own inputs."""
        finished = self._rounds.run_round(record, self._variants(record, calls), "timed")
        record.host_us += finished.ran.host_us
        gpu = self._rounds.processes.gpu
        if gpu and (clocks := gpu.clocks()):
            record.clocks.append(clocks)
        if self._secret.random() < _SURPRISE_CHECK_SHARE:
            self._rounds.profile_call(record)
        return self.calibrator.for_submission(record).times_of(finished.readings_for_given_inputs_us)

    def _variants(self, record: CaseRecord, calls: int) -> list[Variant]:
        """Draw the input variant of each call in a round. Most get the problem's own inputs."""
        secret, variants = self._secret, record.variants
        return [
            secret.choice(variants) if variants and secret.random() < _SURPRISE_CHECK_SHARE else "given"
            for _ in range(calls)
        ]

    def _calls_per_round(self, record: CaseRecord, call_us: float) -> int:
        if self._rounds.processes.gpu is None:
            return 1  # There the worker times a whole round.
        fitting = min(MAX_ROUND_BYTES // max(record.call_bytes, 1), int(_MAX_ROUND_US // call_us))
        return max(1, min(MAX_ROUND_CALLS, fitting))
