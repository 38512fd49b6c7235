"""The comparison of an output under the rule of SOL-ExecBench or flashinfer-bench, and under no other."""

import sys

import torch

from kerneljudge_problems import WorkloadTolerance
from kerneljudge_sandbox.referee.check.compare import Comparison
from kerneljudge_sandbox.referee.check.mismatch_report import MismatchReport
from kerneljudge_sandbox.referee.chunks import chunks, real

_LEAST_DIVISOR = 1e-8


def has_forbidden_values(expected: torch.Tensor, rule: WorkloadTolerance) -> bool:
    """Whether the reference's output has a NaN or an infinity with which the rule fails every answer."""
    return any(bool((~wanted.isfinite() & ~_is_excused(wanted, rule)).any()) for wanted in chunks(expected))


def compare_by_benchmark(actual: torch.Tensor, expected: torch.Tensor, rule: WorkloadTolerance) -> Comparison:
    """Compare an output with an expected one that has no forbidden values."""
    report, is_sol = MismatchReport(real(expected).shape), rule.rule == "sol"
    counted = wrong = not_finite = 0
    largest = largest_relative = 0.0
    has_values = needs_values = False
    for got, wanted in zip(chunks(actual), chunks(expected), strict=True):
        got, wanted = got.float(), wanted.float()
        is_excused = _is_excused(wanted, rule) & (got == wanted)
        error, magnitudes = (got - wanted).abs_().masked_fill_(is_excused, 0), wanted.abs()
        relative = rule.rtol * magnitudes
        allowed = relative.add_(rule.atol) if is_sol else relative.clamp_(min=rule.atol)
        is_broken = ~error.isfinite()
        is_wrong = (error > allowed) | is_broken
        if is_wrong.any():
            report.add(got, wanted, error.nan_to_num(torch.inf), is_wrong)
        else:
            report.skip(len(got))
        counted += len(got) - int(is_excused.sum())
        wrong, not_finite = wrong + int(is_wrong.sum()), not_finite + int(is_broken.sum())
        error = error.masked_fill_(is_broken, 0)
        divisors = magnitudes.clamp_(min=max(rule.atol * is_sol, _LEAST_DIVISOR))
        largest = max(largest, float(error.max()))
        largest_relative = max(largest_relative, float(error.div_(divisors).nan_to_num_(0).max()))
        has_values, needs_values = has_values or bool(got.any()), needs_values or bool(wanted.any())

    details = report.describe(f" by more than atol {rule.atol:.3g} and rtol {rule.rtol:.3g} allow")
    mismatch = None
    if not_finite:
        mismatch = f"No element may be NaN or infinite. {details}"
    elif needs_values and not has_values and is_sol:
        mismatch = "Every element is zero, and the reference's are not."
    elif 1 - wrong / max(counted, 1) < rule.matched_share:
        mismatch = f"{100 * rule.matched_share:g}% of the elements must match. {details}"
    elif rule.max_error is not None and largest > rule.max_error:
        mismatch = f"The largest error is {largest:.3g}, and none may exceed {rule.max_error:.3g}."
    used = wrong / max(counted * (1 - rule.matched_share), 1)
    return Comparison(largest, used, mismatch, min(largest_relative, sys.float_info.max))


def _is_excused(wanted: torch.Tensor, rule: WorkloadTolerance) -> torch.Tensor:
    return (wanted == -torch.inf) & rule.allows_minus_infinity
