"""fast_p and pass@k, as KernelBench defines them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, geometric_mean

from kerneljudge import Result
from kerneljudge.models.base import Model
from kerneljudge_cli.commands.batch.kernelbench.run_folder import Sample

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)


class Metrics(Model):
    correct: int
    without_verdict: int
    """Samples that count as incorrect through no fault of their own."""
    fast_p: dict[str, float]
    """The share of the level's problems whose sample 0 is correct and more than p times as fast."""
    pass_at_k: dict[int, float]
    """Over the problems that have samples. One with fewer than k counts as 0."""
    speedup: float
    """The geometric mean over the correct samples 0, or 0 if there is none."""


def measure(results: dict[Sample, Result], problems: int, ks: list[int]) -> Metrics:
    firsts = [result for sample, result in results.items() if sample.sample_id == 0 and result.is_accepted]
    speedups = [result.speedup for result in firsts if result.speedup]
    counts = tally(results).values()
    return Metrics(
        correct=sum(correct for _, correct in counts),
        without_verdict=sum(not result.verdict.judges_submission for result in results.values()),
        fast_p={f"{p:g}": sum(speedup > p for speedup in speedups) / problems for p in THRESHOLDS},
        pass_at_k={k: mean_pass_at_k(counts, k) for k in ks},
        speedup=geometric_mean(speedups) if speedups else 0,
    )


def tally(results: dict[Sample, Result]) -> dict[int, tuple[int, int]]:
    """For each problem, its samples and how many of them are correct."""
    outcomes = defaultdict(list)
    for sample, result in sorted(results.items()):
        outcomes[sample.problem_id].append(result.is_accepted)
    return {problem_id: (len(each), sum(each)) for problem_id, each in outcomes.items()}


def mean_pass_at_k(counts: Iterable[tuple[int, int]], k: int) -> float:
    """Of problems, each with its samples and correct samples. One with fewer than k samples counts as 0."""
    return fmean(pass_at_k(samples, correct, k) if samples >= k else 0 for samples, correct in counts)


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """With fewer than k samples, it is for all of them."""
    k = min(k, samples)
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)
