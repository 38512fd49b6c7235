"""Gathering the outside clock's evidence on a case, and accusing nobody before other causes are ruled out."""

import statistics
import time
from collections.abc import Callable

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc.candidate_messages import Peaks
from kerneljudge_sandbox.ipc.referee_messages import Handling, Reading, TimeHandling, Variant
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import TimeDisputed
from kerneljudge_worker.rounds.case_record import CaseRecord
from kerneljudge_worker.rounds.runner import Rounds
from kerneljudge_worker.timing import audit_rules
from kerneljudge_worker.timing.audit_rules import Finding
from kerneljudge_worker.timing.calibration import empty_audit, empty_audit_afresh

_CALLS = 8
_CALLS_S = 0.1
_CALLS_IN_DOUBT = 64
_CALLS_IN_DOUBT_US = 3_000_000
_ROOM_US = 10  # The referee's own part may prove shorter once it is alone.


class Auditor:
    """Made before the submission is loaded, while the harness can show what a call of no work costs."""

    def __init__(self, rounds: Rounds, host: ProcessFactory) -> None:
        self._rounds = rounds
        self._host = host
        self._rehearsed_us = audit_rules.switching_us(*empty_audit(rounds))
        self._note_switch(self._rehearsed_us)

    def gather(self, record: CaseRecord, next_variants: Callable[[], list[Variant]]) -> None:
        claimed_us, deadline = statistics.median(record.times_us), time.monotonic() + _CALLS_S
        while len(record.readings) < (_CALLS if time.monotonic() < deadline else 2):
            self._add_readings(record, next_variants())
        record.handling = self._handling()
        most = max(4, min(_CALLS_IN_DOUBT, _CALLS_IN_DOUBT_US / claimed_us))
        while len(record.readings) < most and self._is_in_doubt(record):
            self._rounds.device_handle.hold("sole")
            retimed = self._rounds.play(record, next_variants(), "timed")
            record.retimed_us += retimed.of_given(retimed.ran.times_us)
            self._add_readings(record, next_variants())

    def conclude(self, record: CaseRecord, peaks: Peaks) -> Finding:
        """Call once the candidate is gone, and the referee has dealt a call of this case."""
        assert record.handling is not None
        record.handling = min(record.handling, self._handling(), key=lambda handling: handling.total_us)
        if len(self._host.switches_us) < audit_rules.REHEARSALS_TO_TRUST:  # Too few to show a disturbed one.
            self._note_switch(audit_rules.switching_us(*self._control()))
        finding = self._find(record, record.times_us)
        if finding.is_ruled_out:
            finding = self._explain(record, finding)
        # Without a kernel of its own, a submission could rightly return a view of its input.
        written = record.changing_bytes if self._rounds.rules.own_kernel else 0
        least_us = audit_rules.floor_us(peaks, record.flops, record.bytes_moved or written)
        if objection := audit_rules.objection(finding, least_us):
            raise TimeDisputed(Verdict.RULE_VIOLATION, objection)
        return finding

    def _explain(self, record: CaseRecord, finding: Finding) -> Finding:
        """The host may have become slower since the timing, or something else may be using the GPU."""
        if record.retimed_us and not (later := self._find(record, record.retimed_us)).is_ruled_out:
            record.times_us = record.retimed_us
            return later
        self._rounds.device_handle.hold("sole")
        disturbance_us = max(
            audit_rules.disturbance_us(*self._control(), self._switch_us),
            self._rehearsed_us - self._switch_us,
        )
        return audit_rules.excused(finding, disturbance_us)

    def _control(self) -> tuple[list[Reading], Handling]:
        return empty_audit_afresh(self._host, self._rounds.device_handle, self._rounds.rules)

    def _note_switch(self, switch_us: float) -> None:
        self._host.switches_us.append(switch_us)
        self._switch_us = audit_rules.undisturbed_us(self._rehearsed_us, self._host.switches_us)

    def _add_readings(self, record: CaseRecord, variants: list[Variant]) -> None:
        played = self._rounds.play(record, variants, "audited")
        record.readings += played.of_given(played.passed.readings)

    def _is_in_doubt(self, record: CaseRecord) -> bool:
        finding = self._find(record, record.times_us)
        return finding.outside_us + _ROOM_US > finding.claimed_us + finding.resolution_us

    def _find(self, record: CaseRecord, times_us: list[float]) -> Finding:
        assert record.handling is not None
        return audit_rules.find(
            statistics.median(times_us), record.readings, record.handling, self._switch_us
        )

    def _handling(self) -> Handling:
        return self._rounds.referee.ask(TimeHandling(), Handling)
