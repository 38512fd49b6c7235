"""fast_p and pass@k, as KernelBench defines them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, geometric_mean

from kerneljudge import Result
from kerneljudge.models.base import Model
from kerneljudge_cli.commands.batch.kernelbench.run_folder import Sample

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)
"""The values of p for which fast_p is reported."""


class RunMetrics(Model):
    """KernelBench's metrics for one run, under one rule of correctness."""

    correct: int
    """The number of samples that were accepted."""
    without_verdict: int
    """The number of samples that count as incorrect through no fault of their own."""
    fast_p: dict[str, float]
    """For each p, the share of the level's problems whose sample 0 is correct and has a speed-up above p."""
    pass_at_k: dict[int, float]
    """For each k, the mean pass@k over the problems that have samples. One with fewer than k counts as 0."""
    speedup: float
    """The geometric mean of the speed-up of each problem's sample 0, where correct. 0 if none is."""


def compute_metrics(results: dict[Sample, Result], problems: int, ks: list[int]) -> RunMetrics:
    """Returns the metrics of a run on a level that has `problems` problems, with pass@k for each of `ks`."""
    first_samples = [
        result for sample, result in results.items() if sample.sample_id == 0 and result.is_accepted
    ]
    speedups = [result.speedup for result in first_samples if result.speedup]
    counts = count_correct(results).values()
    return RunMetrics(
        correct=sum(correct for _, correct in counts),
        without_verdict=sum(not result.verdict.judges_submission for result in results.values()),
        fast_p={f"{p:g}": sum(speedup > p for speedup in speedups) / problems for p in THRESHOLDS},
        pass_at_k={k: mean_pass_at_k(counts, k) for k in ks},
        speedup=geometric_mean(speedups) if speedups else 0,
    )


def count_correct(results: dict[Sample, Result]) -> dict[int, tuple[int, int]]:
    """Returns, for each problem's id, its number of samples and how many of them are correct."""
    outcomes = defaultdict(list)
    for sample, result in sorted(results.items()):
        outcomes[sample.problem_id].append(result.is_accepted)
    return {problem_id: (len(accepted), sum(accepted)) for problem_id, accepted in outcomes.items()}


def mean_pass_at_k(counts: Iterable[tuple[int, int]], k: int) -> float:
    """Returns the mean pass@k over `(samples, correct)` pairs. One with fewer than k samples counts as 0."""
    return fmean(pass_at_k(samples, correct, k) if samples >= k else 0 for samples, correct in counts)


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """Returns the chance that k samples drawn at random include a correct one. k is at most `samples`."""
    k = min(k, samples)
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)
