"""The audit: gathering the outside clock's readings of a case, and ruling out other causes of a mismatch."""

import statistics
import time
from collections.abc import Callable

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc.probe_messages import PeakRates
from kerneljudge_sandbox.ipc.referee_messages import (
    ClockReading,
    RefereeOverhead,
    TimeRefereeOverhead,
    Variant,
)
from kerneljudge_worker.exceptions import TimeDisputed
from kerneljudge_worker.rounds.case_record import AuditFinding, CaseRecord
from kerneljudge_worker.rounds.runner import RoundRunner
from kerneljudge_worker.timing import audit_rules
from kerneljudge_worker.timing.calibration import empty_audit, empty_audit_in_new_processes
from kerneljudge_worker.timing.history import CalibrationHistory

_CALLS = 8
_CALLS_S = 0.1
_CALLS_IN_DOUBT = 64
_CALLS_IN_DOUBT_US = 3_000_000
_ROOM_US = 10  # The referee's own part may prove shorter once it is alone.


class Auditor:
    """The auditor of one evaluation's claimed times.

    Make it before the submission is loaded, while the harness can be trusted to show what a call of no work
    costs.
    """

    def __init__(self, rounds: RoundRunner, history: CalibrationHistory) -> None:
        self._rounds = rounds
        self._history = history
        self._calibrated_us = audit_rules.switching_us(*empty_audit(rounds))
        self._record_switch(self._calibrated_us)

    def gather(self, record: CaseRecord, next_variants: Callable[[], list[Variant]]) -> None:
        """Add audited calls to the record: a few, and more for as long as they cast doubt on its times."""
        claimed_us, deadline = statistics.median(record.times_us), time.monotonic() + _CALLS_S
        while len(record.readings) < (_CALLS if time.monotonic() < deadline else 2):
            self._add_readings(record, next_variants())
        record.handling = self._handling()
        max_readings = max(4, min(_CALLS_IN_DOUBT, _CALLS_IN_DOUBT_US / claimed_us))
        while len(record.readings) < max_readings and self._is_in_doubt(record):
            self._rounds.device_handle.hold("exclusive")
            retimed = self._rounds.run_round(record, next_variants(), "timed")
            record.retimed_us += retimed.for_given_inputs(retimed.ran.times_us)
            self._add_readings(record, next_variants())

    def conclude(self, record: CaseRecord, peaks: PeakRates) -> AuditFinding:
        """Return the audit's finding, or raise `TimeDisputed`.

        Call it once the candidate is gone, and the referee has prepared a call of this case.
        """
        assert record.handling is not None
        record.handling = min(record.handling, self._handling(), key=lambda handling: handling.total_us)
        # With only a few calibrations, one that was disturbed would not stand out.
        if len(self._history.switches_us) < audit_rules.CALIBRATIONS_TO_TRUST:
            self._record_switch(audit_rules.switching_us(*self._control()))
        finding = self._find(record, record.times_us)
        if finding.is_ruled_out:
            finding = self._explain(record, finding)
        # Without a kernel of its own, a submission could rightly return a view of its input.
        written = record.changing_bytes if self._rounds.rules.own_kernel else 0
        least_us = audit_rules.floor_us(peaks, record.flops, record.bytes_moved or written)
        if objection := audit_rules.objection(finding, least_us):
            raise TimeDisputed(Verdict.RULE_VIOLATION, objection)
        return finding

    def _explain(self, record: CaseRecord, finding: AuditFinding) -> AuditFinding:
        """Return the finding again, allowing for any innocent cause of the mismatch.

        The host may have become slower since the timing, or something else may be using the GPU.
        """
        if record.retimed_us and not (later := self._find(record, record.retimed_us)).is_ruled_out:
            record.times_us = record.retimed_us
            return later
        self._rounds.device_handle.hold("exclusive")
        disturbance_us = max(
            audit_rules.disturbance_us(*self._control(), self._switch_us),
            self._calibrated_us - self._switch_us,
        )
        return audit_rules.excused(finding, disturbance_us)

    def _control(self) -> tuple[list[ClockReading], RefereeOverhead]:
        """Audit calls of no work in new processes, which the submission cannot have tampered with."""
        return empty_audit_in_new_processes(
            self._rounds.processes, self._rounds.device_handle, self._rounds.rules
        )

    def _record_switch(self, switch_us: float) -> None:
        self._history.switches_us.append(switch_us)
        self._switch_us = audit_rules.undisturbed_us(self._calibrated_us, self._history.switches_us)

    def _add_readings(self, record: CaseRecord, variants: list[Variant]) -> None:
        finished = self._rounds.run_round(record, variants, "audited")
        record.readings += finished.for_given_inputs(finished.passed.readings)

    def _is_in_doubt(self, record: CaseRecord) -> bool:
        finding = self._find(record, record.times_us)
        return finding.outside_us + _ROOM_US > finding.claimed_us + finding.resolution_us

    def _find(self, record: CaseRecord, times_us: list[float]) -> AuditFinding:
        assert record.handling is not None
        return audit_rules.find(
            statistics.median(times_us), record.readings, record.handling, self._switch_us
        )

    def _handling(self) -> RefereeOverhead:
        return self._rounds.referee.ask(TimeRefereeOverhead(), RefereeOverhead)
