"""The phases of one evaluation. Every call, timed or not, has new inputs and a checked output."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from kerneljudge_problems.statement import describe_case
from kerneljudge_sandbox.channel import close_files
from kerneljudge_worker.candidate_link import CandidateLink
from kerneljudge_worker.clock import Clock
from kerneljudge_worker.devices import Gpu
from kerneljudge_worker.outcomes import Refusal
from kerneljudge_worker.referee.protocol import Deal, Dealt
from kerneljudge_worker.referee_link import RefereeLink
from kerneljudge_worker.sampling import has_enough
from kerneljudge_worker.scoring import CaseRecord

Progress = Callable[[str], None]

_VERIFYING_CALLS = 3
_SAMPLING_S = 2.0
_ROUND_CALLS = 8
_ROUND_BYTES = 1 << 30
_ROUND_US = 100_000


@dataclass
class Evaluation:
    referee: RefereeLink
    candidate: CandidateLink
    clock: Clock
    gpu: Gpu | None
    progress: Progress
    _current: CaseRecord | None = None

    def run(self, records: list[CaseRecord], *, timed: bool) -> None:
        """Fill in the records. Every case is verified first, so that a wrong kernel pays for no timing."""
        for number, record in enumerate(records, 1):
            self.progress(f"verifying case {number} of {len(records)}")
            for _ in range(_VERIFYING_CALLS):
                self._round(record, Deal(calls=1, timed=False))
        # How long we sample is our choice, so it must not be what uses up the submission's time.
        sampling_s = min(_SAMPLING_S, self.clock.running.left_s / (2 * len(records)))
        for number, record in enumerate(records if timed else [], 1):
            self.progress(f"timing case {number} of {len(records)}")
            self._time(record, sampling_s)

    def _time(self, record: CaseRecord, sampling_s: float) -> None:
        warm_up, (call_us,) = self._round(record, Deal(calls=1, timed=True))
        calls = self._calls_per_round(warm_up, call_us)
        deadline = time.monotonic() + sampling_s
        series = [record.times_us]
        while not has_enough(series, out_of_time=time.monotonic() > deadline):
            dealt, times_us = self._round(record, Deal(calls=calls, timed=True))
            record.times_us += times_us
            for name, samples_us in dealt.baselines_us.items():
                record.baselines_us.setdefault(name, []).extend(samples_us)
            if self.gpu and (clocks := self.gpu.clocks()):
                record.clocks.append(clocks)
            series = [record.times_us, next(iter(record.baselines_us.values()))]

    def _calls_per_round(self, warm_up: Dealt, call_us: float) -> int:
        if self.gpu is None:
            return 1  # The outside clock cannot tell the calls of a round apart.
        fitting = min(_ROUND_BYTES // max(warm_up.used_bytes, 1), int(_ROUND_US // call_us))
        return max(1, min(_ROUND_CALLS, fitting))

    def _round(self, record: CaseRecord, deal: Deal) -> tuple[Dealt, list[float]]:
        """The baseline's calls, with the candidate frozen; then the submission's, on the same inputs."""
        try:
            self._enter(record)
            dealt = self.referee.deal(deal)
            try:
                times_us = self.candidate.run(dealt.message.run, dealt.files)
            finally:
                close_files(dealt.files)
            record.max_abs_error = max(record.max_abs_error, self.referee.check())
        except Refusal as refusal:
            if not record.parameters:
                raise
            raise Refusal(refusal.verdict, f"Case {describe_case(record.parameters)}: {refusal}") from None
        record.calls_checked += deal.calls
        return dealt.message, times_us

    def _enter(self, record: CaseRecord) -> None:
        if record is self._current:
            return
        begun = self.referee.begin_case(record.parameters)
        record.flops, record.bytes_moved = begun.flops, begun.bytes_moved
        if begun.constructor is not None:
            self.candidate.construct(begun.constructor)
        self._current = record
