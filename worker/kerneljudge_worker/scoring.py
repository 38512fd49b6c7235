"""From the samples of each case to an accepted result."""

from dataclasses import dataclass, field
from statistics import geometric_mean

from kerneljudge.results import CaseResult, Environment, Parameters, Result, Verdict
from kerneljudge_problems import Problem
from kerneljudge_worker.devices import Clocks
from kerneljudge_worker.sampling import estimate


@dataclass
class CaseRecord:
    """All that has been seen of one case."""

    parameters: Parameters
    flops: float | None = None
    bytes_moved: float | None = None
    calls_checked: int = 0
    max_abs_error: float = 0.0
    times_us: list[float] = field(default_factory=list)
    baselines_us: dict[str, list[float]] = field(default_factory=dict)
    """The one that is scored against comes first."""
    clocks: list[Clocks] = field(default_factory=list)


def accept(records: list[CaseRecord], problem: Problem, environment: Environment) -> Result:
    cases = [_case_result(record) for record in records]
    checked = f"Correct on all {sum(case.calls_checked for case in cases)} calls."
    if not records[0].times_us:
        return Result(
            verdict=Verdict.ACCEPTED, message=checked, score=None, cases=cases, environment=environment
        )
    time_us = geometric_mean(case.time_us for case in cases if case.time_us)
    baseline_us = geometric_mean(case.baseline_us for case in cases if case.baseline_us)
    baseline, speedup = next(iter(records[0].baselines_us)), baseline_us / time_us
    message = f"{checked} {time_us:,.1f} µs against {baseline_us:,.1f} µs for {baseline}: {speedup:.3g}x."
    if environment.device == "cpu":
        message += " Timed on the CPU, where Triton is interpreted: this says nothing of speed on a GPU."
    return Result(
        verdict=Verdict.ACCEPTED,
        message=message,
        score=problem.scoring.score(speedup),
        speedup=speedup,
        time_us=time_us,
        baseline_us=baseline_us,
        baseline=baseline,
        timing_verified=environment.timer == "outside_wall_clock",
        cases=cases,
        environment=environment,
    )


def _case_result(record: CaseRecord) -> CaseResult:
    checked = CaseResult(
        parameters=record.parameters, calls_checked=record.calls_checked, max_abs_error=record.max_abs_error
    )
    if not record.times_us:
        return checked
    own = estimate(record.times_us)
    baselines = {name: estimate(samples) for name, samples in record.baselines_us.items()}
    scored = next(iter(baselines.values()))
    clocks_mhz = [clocks.sm_mhz for clocks in record.clocks]
    return CaseResult(
        **checked.model_dump(exclude_unset=True),
        time_us=own.median_us,
        interval_us=own.interval_us,
        baseline_us=scored.median_us,
        baseline_interval_us=scored.interval_us,
        speedup=scored.median_us / own.median_us,
        speedups={name: baseline.median_us / own.median_us for name, baseline in baselines.items()},
        samples=len(record.times_us),
        tflops=None if record.flops is None else record.flops / own.median_us / 1e6,
        gb_per_s=None if record.bytes_moved is None else record.bytes_moved / own.median_us / 1e3,
        sm_clock_mhz=(min(clocks_mhz), max(clocks_mhz)) if clocks_mhz else None,
        throttled_by=sorted({why for c in record.clocks for why in c.throttled_by}) if clocks_mhz else None,
    )
