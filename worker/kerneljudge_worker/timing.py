"""Timing a case, and auditing the times that the candidate claims."""

import random
import statistics
import time

from kerneljudge.results import Verdict
from kerneljudge_sandbox.launcher import SandboxFailure
from kerneljudge_worker import audit
from kerneljudge_worker.host import Host
from kerneljudge_worker.outcomes import Refusal
from kerneljudge_worker.records import CaseRecord
from kerneljudge_worker.referee.protocol import (
    BeginCase,
    CaseBegun,
    Deal,
    Dealt,
    Handling,
    Style,
    TimeHandling,
)
from kerneljudge_worker.rounds import Round, Rounds
from kerneljudge_worker.sampling import has_enough

_ROUND_CALLS = 8
_ROUND_BYTES = 1 << 30
_ROUND_US = 100_000
_SURPRISE = 1 / 8
_REHEARSED_CALLS = 16
_AUDITED_CALLS = 8
_AUDITED_CALLS_IN_DOUBT = 64
_AUDITED_US = 50_000
_AUDITED_US_IN_DOUBT = 3_000_000
_ALONE_S = 0.15
_ALONE_CALLS = 24
_SLOWED = 1.03


class Timing:
    def __init__(self, rounds: Rounds, host: Host, seed: str) -> None:
        self._rounds = rounds
        self._host = host
        self._secret = random.Random(f"surprises {seed}")
        self._overhead_us = 0.0

    def rehearse(self) -> None:
        """Find what a call costs on the outside clock for nothing, while the harness is still our own."""
        try:
            if self._host.gpu is None:
                times_us = [self._rounds.rehearse(1, "timed").ran.times_us[0] for _ in range(3)]
                self._overhead_us = statistics.median(times_us)
            else:
                readings = self._rounds.rehearse(_REHEARSED_CALLS, "audited").passed.readings
                self._overhead_us = audit.switching_us(readings, self._handling())
        except Refusal as refusal:
            raise SandboxFailure(f"the rehearsal failed: {refusal}") from None

    def time(self, record: CaseRecord, sampling_s: float) -> None:
        """Watched calls and other inputs come at secret moments, so no call is known to be safe from them."""
        rounds = self._rounds
        calls = self._calls_per_round(rounds.play(record, ["given"], "timed"))
        record.watched.clear()
        deadline = time.monotonic() + sampling_s
        while not has_enough(_series(record), out_of_time=time.monotonic() > deadline):
            styles = [self._style(record) for _ in range(calls)]
            _keep_times(record, rounds.play(record, styles, "timed"))
            if self._host.gpu and (clocks := self._host.gpu.clocks()):
                record.clocks.append(clocks)
            if self._secret.random() < _SURPRISE:
                rounds.watch(record)
        rounds.watch(record)
        if record.variants:
            rounds.play(record, [self._secret.choice(record.variants)], "timed")
        if self._host.gpu:
            self._audit(record, calls)

    def conclude(self, record: CaseRecord) -> None:
        """Call once the candidate is gone, since kernels that it had queued ran on while it was frozen."""
        claimed_us = statistics.median(record.times_us)
        if self._host.peaks is None:
            record.finding = audit.Finding(
                claimed_us, claimed_us, self._overhead_us, is_measured_outside=True
            )
            return
        self._time_alone(record)
        record.finding = self._find(record)
        # Without a kernel of its own, a submission could rightly return a view of its input.
        written = record.changing_bytes if self._rounds.rules.own_kernel else 0
        least_us = audit.floor_us(self._host.peaks, record.flops, record.bytes_moved or written)
        if objection := audit.objection(record.finding, least_us):
            raise Refusal(Verdict.RULE_VIOLATION, objection)

    def _audit(self, record: CaseRecord, calls: int) -> None:
        claimed_us = statistics.median(record.times_us)
        wanted = max(2, min(_AUDITED_CALLS, _AUDITED_US / claimed_us))
        in_doubt = max(4, min(_AUDITED_CALLS_IN_DOUBT, _AUDITED_US_IN_DOUBT / claimed_us))
        while len(record.readings) < wanted or (
            len(record.readings) < in_doubt and self._is_in_doubt(record)
        ):
            self._rounds.play(record, ["given"] * calls, "audited")
            record.handling = record.handling or self._handling()

    def _is_in_doubt(self, record: CaseRecord) -> bool:
        """With room, since the referee's own part may prove shorter once it is alone."""
        finding = self._find(record)
        return finding.outside_us > finding.claimed_us + 0.7 * finding.resolution_us

    def _find(self, record: CaseRecord) -> audit.Finding:
        assert record.handling is not None
        return audit.find(
            statistics.median(record.times_us), record.readings, record.handling, self._overhead_us
        )

    def _time_alone(self, record: CaseRecord) -> None:
        referee = self._rounds.referee
        referee.ask(BeginCase(parameters=record.parameters), CaseBegun)
        deal = Deal(styles=["given"], manner="timed")
        referee.ask(deal, Dealt)  # The new model's first call.
        alone: dict[str, list[float]] = {name: [] for name in record.baselines_us}
        deadline, calls = time.monotonic() + _ALONE_S, 0
        while calls < 3 or (calls < _ALONE_CALLS and time.monotonic() < deadline):
            for name, times_us in referee.ask(deal, Dealt).baselines_us.items():
                alone.setdefault(name, []).extend(times_us)
            calls += 1
        record.baselines_us = {
            name: unslowed(times, alone[name]) for name, times in record.baselines_us.items()
        }
        assert record.handling is not None
        record.handling = min(record.handling, self._handling(), key=lambda handling: handling.total_us)

    def _handling(self) -> Handling:
        return self._rounds.referee.ask(TimeHandling(), Handling)

    def _style(self, record: CaseRecord) -> Style:
        varied = record.variants and self._secret.random() < _SURPRISE
        return self._secret.choice(record.variants) if varied else "given"

    def _calls_per_round(self, warm_up: Round) -> int:
        if self._host.gpu is None:
            return 1  # The outside clock cannot tell the calls of a round apart.
        fitting = min(
            _ROUND_BYTES // max(warm_up.dealt.used_bytes, 1), int(_ROUND_US // warm_up.ran.times_us[0])
        )
        return max(1, min(_ROUND_CALLS, fitting))


def unslowed(interleaved_us: list[float], alone_us: list[float]) -> list[float]:
    """The baseline's samples from beside the submission, unless it is clearly faster without it."""
    slowed = alone_us and statistics.median(interleaved_us) > _SLOWED * statistics.median(alone_us)
    return alone_us if slowed else interleaved_us


def _series(record: CaseRecord) -> list[list[float]]:
    return [record.times_us, next(iter(record.baselines_us.values()), [])]


def _keep_times(record: CaseRecord, played: Round) -> None:
    """Only those of calls with the problem's own inputs."""

    def given(times_us: list[float]) -> list[float]:
        return [us for us, style in zip(times_us, played.dealt.styles, strict=False) if style == "given"]

    record.times_us += given(played.ran.times_us)
    for name, times_us in played.dealt.baselines_us.items():
        record.baselines_us.setdefault(name, []).extend(given(times_us))
