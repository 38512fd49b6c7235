"""Scoring: from the samples of each case to the figures of an accepted result."""

from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean, median, pstdev

from kerneljudge.models.cases import CaseResult, Passes, Spread
from kerneljudge.models.results import KernelTime
from kerneljudge_problems import Problem
from kerneljudge_worker.evaluation.roofline import Roofline
from kerneljudge_worker.rounds.case_record import CaseRecord, PassTimes
from kerneljudge_worker.rounds.own_kernels import average_kernels, own_share
from kerneljudge_worker.timing.estimates import estimate


@dataclass(frozen=True)
class Scores:
    """The figures of an accepted submission. Each becomes the field of `Result` that has its name."""

    cases: list[CaseResult]
    kernels: list[KernelTime]
    own_share: float | None
    degenerate: bool
    score: float | None = None
    score_unbounded: float | None = None
    speedup: float | None = None
    speedups: dict[str, float] | None = None
    time_us: float | None = None
    passes: Passes | None = None
    baseline_us: float | None = None
    baseline: str | None = None
    host_us: float | None = None
    timing_verified: bool | None = None


def score_cases(records: list[CaseRecord], problem: Problem, roofline: Roofline | None = None) -> Scores:
    """Combine the cases by geometric means. Without timed calls, the score and the times are None."""
    cases = [_case_result(record, roofline) for record in records]
    untimed = Scores(
        cases=cases,
        kernels=average_kernels(*(record.profiles for record in records)),
        own_share=min((case.own_share for case in cases if case.own_share is not None), default=None),
        degenerate=any(record.degenerate for record in records),
    )
    if not records[0].times_us:
        return untimed
    time_us = geometric_mean(case.time_us for case in cases if case.time_us)
    baseline_us = geometric_mean(case.baseline_us for case in cases if case.baseline_us)
    speedup = baseline_us / time_us
    return replace(
        untimed,
        score=problem.scoring.score(speedup),
        score_unbounded=problem.scoring.unbounded(speedup),
        speedup=speedup,
        speedups=_mean_speedups([case.speedups or {} for case in cases]),
        time_us=time_us,
        passes=_mean_passes([case.passes for case in cases if case.passes]),
        baseline_us=baseline_us,
        baseline=next(iter(records[0].baselines_us)),
        host_us=_mean_host_us([case.host_us for case in cases]),
        timing_verified=True,
    )


def _mean_passes(cases: list[Passes]) -> Passes | None:
    if not cases:
        return None
    return Passes(
        **{name: geometric_mean(getattr(one, name) for one in cases) for name in Passes.model_fields}
    )


def _mean_host_us(cases_us: list[float | None]) -> float | None:
    return geometric_mean(filter(None, cases_us)) if all(cases_us) else None


def _mean_speedups(cases: list[dict[str, float]]) -> dict[str, float]:
    """Return the mean speed-up over each baseline that was timed in every case."""
    names = [name for name in cases[0] if all(name in case for case in cases)]
    return {name: geometric_mean(case[name] for case in cases) for name in names}


def _case_result(record: CaseRecord, roofline: Roofline | None) -> CaseResult:
    checked = CaseResult(
        parameters=record.parameters,
        calls_checked=record.calls_checked,
        max_abs_error=record.max_abs_error,
        max_rel_error=record.max_rel_error,
        tolerance_used=record.tolerance_used,
        own_share=own_share(record.profiles),
    )
    if not record.times_us:
        return checked
    own = estimate(record.times_us)
    baselines = {name: estimate(samples) for name, samples in record.baselines_us.items()}
    scored = next(iter(baselines.values()))
    least = roofline and roofline.least_us(record.flops, record.bytes_moved, record.dtype)
    clocks_mhz = [clocks.sm_mhz for clocks in record.clocks]
    return CaseResult(
        **checked.model_dump(exclude_unset=True),
        time_us=own.median_us,
        passes=_passes(record.times_us, next(iter(record.baselines_us.values()))),
        interval_us=own.widened_by(record.uncertainty_us),
        spread=_spread(record.times_us),
        host_us=median(record.host_us) if record.host_us else None,
        outside_time_us=own.median_us,
        outside_resolution_us=record.uncertainty_us,
        baseline_us=scored.median_us,
        baseline_interval_us=scored.widened_by(record.uncertainty_us),
        speedup=scored.median_us / own.median_us,
        speedups={name: baseline.median_us / own.median_us for name, baseline in baselines.items()},
        samples=len(record.times_us),
        tflops=None if record.flops is None else record.flops / own.median_us / 1e6,
        gb_per_s=None if record.bytes_moved is None else record.bytes_moved / own.median_us / 1e3,
        roofline_share=least[0] / own.median_us if least else None,
        bound_by=least[1] if least else None,
        sm_clock_mhz=(min(clocks_mhz), max(clocks_mhz)) if clocks_mhz else None,
        throttled_by=sorted({why for c in record.clocks for why in c.throttled_by}) if clocks_mhz else None,
    )


def _passes(times_us: list[float], baseline_us: list[float]) -> Passes | None:
    own, baseline = (
        [us for us in samples if isinstance(us, PassTimes)] for samples in (times_us, baseline_us)
    )
    if not own:
        return None
    return Passes(
        forward_us=median(us.forward_us for us in own),
        backward_us=median(us.backward_us for us in own),
        baseline_forward_us=median(us.forward_us for us in baseline),
        baseline_backward_us=median(us.backward_us for us in baseline),
    )


def _spread(times_us: list[float]) -> Spread:
    return Spread(
        mean_us=fmean(times_us), std_us=pstdev(times_us), min_us=min(times_us), max_us=max(times_us)
    )
