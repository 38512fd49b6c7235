"""The audit's arithmetic: holding a claimed time against the outside clock and the hardware's limits."""

import statistics
from collections.abc import Collection
from dataclasses import replace

from kerneljudge_sandbox.ipc.probe_messages import PeakRates
from kerneljudge_sandbox.ipc.referee_messages import ClockReading, RefereeOverhead
from kerneljudge_worker.rounds.case_record import AuditFinding

# How much longer an honest call can take in an audit than when it is timed. The docs have the measurements.
_MARGIN_US = 50
_MARGIN_OF_CALL = 0.1
_MARGIN_OF_HANDLING = 0.02
_MARGIN_OF_COPIES = 0.1
# A call that waits for the GPU has the host's jitter and the harness's last steps on the clock.
_MARGIN_IF_WAITING_US = 15
_MARGIN_OF_CALL_IF_WAITING = 0.15
_PROMPT_ANSWER_US = 60  # The calibration includes as much, and the margin covers the rest.
_DISTURBED_US = 100
_SLICE_US = 1000  # Context switches take a third of this, and another process's time slice twice as much.

CALIBRATIONS_TO_TRUST = 4

_SHORTEST_US = 0.5
_FLOOR_FACTOR = 0.8


def switching_us(readings: list[ClockReading], handling: RefereeOverhead) -> float:
    """Return what a call of no work costs beyond the referee's own part: two context switches on the GPU."""
    return max(sorted(reading.elapsed_us for reading in readings)[1] - handling.total_us, 0)


def undisturbed_us(switch_us: float, latest_us: Collection[float]) -> float:
    """Return the switching time to subtract, given this calibration's and the latest ones'.

    Something else may have used the GPU in this calibration, and subtracting that would blind the audit. A
    steady foreign process lengthens most calibrations, and all by the same, so only the shortest can be
    trusted. The very shortest is passed over: there it may be the referee's own part that was lengthened.
    """
    idle_us = sorted(latest_us)[1 if len(latest_us) >= CALIBRATIONS_TO_TRUST else 0]
    if idle_us > _SLICE_US:
        return 0  # Unknown, since the GPU was never idle.
    return idle_us if switch_us > idle_us + _MARGIN_US else switch_us


def disturbance_us(readings: list[ClockReading], handling: RefereeOverhead, switch_us: float) -> float:
    """Return how much longer calls of no work have become, as when something else is using the GPU."""
    often_us = sorted(reading.elapsed_us for reading in readings)[3 * len(readings) // 4]
    longer_us = often_us - handling.total_us - switch_us
    return longer_us if longer_us > _DISTURBED_US else 0


def excused(finding: AuditFinding, delay_us: float) -> AuditFinding:
    """Widen the finding's resolution, given the delay that something else added to a call of no work.

    It can add more than that to another call.
    """
    resolution_us = finding.resolution_us + 2 * delay_us  # There are two context switches.
    if delay_us > _SLICE_US:  # It is computing, and any number of its time slices may fall within a call.
        resolution_us = max(resolution_us, finding.outside_us)
    return replace(finding, resolution_us=resolution_us, is_excused=delay_us > 0)


def find(
    claimed_us: float, readings: list[ClockReading], handling: RefereeOverhead, switch_us: float
) -> AuditFinding:
    """Return the finding of the reading most in the submission's favour: noise can only lengthen one."""
    lost_us = [_lost_us(reading, handling) for reading in readings]
    findings = [
        AuditFinding(
            claimed_us,
            outside_us=max(reading.elapsed_us - handling.total_us - switch_us, 0),
            resolution_us=_resolution_us(claimed_us, reading, handling),
        )
        for reading in readings
    ]
    if all(finding.is_ruled_out for finding in findings):
        # Lost time may have passed while the call ran anyway, so no reading is excused more than is usual.
        usual_us = statistics.median(lost_us)
        findings = [
            replace(finding, resolution_us=finding.resolution_us + min(lost, usual_us))
            for finding, lost in zip(findings, lost_us, strict=True)
        ]
    consistent = [finding for finding in findings if not finding.is_ruled_out]
    resolved = [finding for finding in consistent if finding.is_resolved]
    return min(resolved or consistent or findings, key=lambda finding: finding.outside_us)


def _resolution_us(claimed_us: float, reading: ClockReading, handling: RefereeOverhead) -> float:
    """Return by how much a reading may exceed an honest claim.

    Time that a tampered harness could turn to its own use is never subtracted from a reading, but added here.
    """
    margin_us = _MARGIN_US + _MARGIN_OF_CALL * claimed_us + _MARGIN_OF_HANDLING * handling.total_us
    copies_us = handling.small_copy_us + reading.copied * handling.large_copy_us
    waiting_us = 0 if reading.queued else _MARGIN_IF_WAITING_US + _MARGIN_OF_CALL_IF_WAITING * claimed_us
    return margin_us + copies_us + max(_MARGIN_OF_COPIES * copies_us, waiting_us)


def _lost_us(reading: ClockReading, handling: RefereeOverhead) -> float:
    """Return the time in a reading for which the referee was kept from the GPU or from its core."""
    # A stream that waits for another keeps its time slice, which can interrupt a long reveal.
    interrupted_us = max(reading.revealing_us - handling.revealing_us, 0)
    return interrupted_us + max(reading.answering_us - _PROMPT_ANSWER_US, 0)


def floor_us(peaks: PeakRates, flops: float | None, bytes_moved: float) -> float:
    """Return the least time in which any kernel can do this work. The cache may hold what was written."""
    return max((flops or 0) / peaks.flops_per_us, (bytes_moved - peaks.cache_bytes) / peaks.bytes_per_us)


def objection(finding: AuditFinding, least_us: float) -> str | None:
    """Return the message with which to refuse the claimed time, or None if it stands."""
    claim = f"The submission's process reported {finding.claimed_us:,.1f} µs for a call"
    if finding.is_ruled_out:
        return (
            f"{claim}, but by the clock outside it none took less than {finding.outside_us:,.1f} µs. "
            "All work must be queued before the call returns, and the timers left alone."
        )
    # An outside time under the floor shows that the work can be done with less than the problem counts.
    below_floor = finding.claimed_us < _FLOOR_FACTOR * least_us and finding.outside_us >= least_us
    if below_floor or finding.claimed_us < _SHORTEST_US:
        return f"{claim}, but this GPU needs at least {max(least_us, _SHORTEST_US):,.1f} µs for that work."
    return None
