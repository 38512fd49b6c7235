"""The comparison of an output with the reference's.

Each error is divided by its element's tolerance, which gives its share. Rounding is told from a mistake by
the worst share, by their RMS, and by their bias.
"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from kerneljudge_sandbox.referee.check.local_scale import MIN_LINE_ELEMENTS, LocalScale
from kerneljudge_sandbox.referee.check.mismatch_report import MismatchReport
from kerneljudge_sandbox.referee.check.tolerance import Limits, OutputTolerance
from kerneljudge_sandbox.referee.chunks import real, row_blocks

_BIAS_BY_CHANCE = 4  # Standard errors of the mean.
_OUTLIER_LIMITS = Limits(worst=4)


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one output."""

    max_abs_error: float
    """The largest error among the elements that are finite on both sides."""
    tolerance_used: float
    """The largest share that was used of any of the limits."""
    mismatch: str | None
    """What is wrong, or None if the output passes."""
    max_rel_error: float | None = None
    """The largest relative error, which only a benchmark's own rule measures."""


class ErrorBlock(NamedTuple):
    """Some rows of an output, and their errors."""

    got: torch.Tensor
    wanted: torch.Tensor
    shares: torch.Tensor | None
    """Each error as a share of its tolerance, with its sign. None if there are no errors.

    It is infinite where only one side has a NaN or an infinity.
    """
    max_abs_error: float


def compare(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: OutputTolerance, *, describe: bool = True
) -> Comparison:
    """Compare an output with the expected one. Without `describe`, a mismatch is not said to be anywhere."""
    stats = _ErrorStats()
    for block in error_blocks(actual, expected, tolerance):
        stats.add(block, is_whole_needed=tolerance.is_default)
    used = stats.limits_used(tolerance)
    if max(used.values()) > 1 and (by_workload := _used_of_workload(actual, expected, tolerance)) <= 1:
        used = {"workload": by_workload}
    limit = next((name for name, share in used.items() if share > 1), None)
    mismatch = _describe(limit, actual, expected, tolerance) if limit and describe else limit
    highest = sys.float_info.max  # JSON has no infinity.
    return Comparison(min(stats.max_abs_error, highest), min(max(used.values()), highest), mismatch)


def _used_of_workload(actual: torch.Tensor, expected: torch.Tensor, tolerance: OutputTolerance) -> float:
    """The share that is used of the workload's tolerance, or infinity if there is none.

    The benchmarks let the elements that miss it have any value, which would pass an unwritten tail. Here
    they must be near enough for rounding.
    """
    if (rule := tolerance.of_workload) is None:
        return math.inf
    blocks = error_blocks(actual, expected, OutputTolerance(rule.rtol, rule.atol))
    misses = sum(int((block.shares.abs() > 1).sum()) for block in blocks if block.shares is not None)
    # As in the benchmarks, an output of few elements may have none that miss.
    used = misses and misses / max(real(expected).numel() * (1 - rule.matched_share), 0.5)
    if used > 1:
        return used
    rtol, atol = tolerance.rtol + rule.rtol, tolerance.atol + rule.atol
    outliers = compare(
        actual,
        expected,
        replace(tolerance, rtol=rtol, atol=atol, limits=_OUTLIER_LIMITS, of_workload=None),
        describe=False,
    )
    is_capped = rule.max_error is not None and outliers.max_abs_error > rule.max_error
    return math.inf if is_capped else max(used, outliers.tolerance_used)


def error_blocks(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: OutputTolerance
) -> Iterator[ErrorBlock]:
    scale, next_row = None, 0
    for got, wanted in zip(row_blocks(actual), row_blocks(expected), strict=True):
        first_row, next_row = next_row, next_row + len(wanted)
        error = _errors(got, wanted)
        if (largest := _largest(error)) == 0:
            yield ErrorBlock(got, wanted, None, 0)
            continue
        magnitudes, highest = wanted.to(error.dtype).abs(), torch.finfo(error.dtype).max
        allowed = torch.rsub(magnitudes, min(tolerance.atol, highest), alpha=-min(tolerance.rtol, highest))
        if tolerance.is_default:
            scale = scale or LocalScale(expected)
            local = scale.of(magnitudes, first_row).clamp(min=min(tolerance.least_scale, highest))
            allowed.add_(local, alpha=tolerance.scale_tol)
        shares = torch.div(error, allowed, out=allowed)
        if not math.isfinite(largest) or tolerance.atol < torch.finfo(error.dtype).tiny:
            are_equal = (got == wanted) | (got.isnan() & wanted.isnan())
            shares = shares.nan_to_num_(math.inf, math.inf, -math.inf).masked_fill_(are_equal, 0)
            largest = _largest(error.nan_to_num_(0, 0, 0))
        yield ErrorBlock(got, wanted, shares, largest)


def _errors(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    if wanted.is_floating_point():
        return got - wanted
    error = got.double() - wanted.double()
    return error.masked_fill_((error == 0) & (got != wanted), 1)  # A double cannot tell all integers apart.


def _largest(values: torch.Tensor) -> float:
    """The largest magnitude among the values, or NaN if there is one."""
    low, high = torch.stack(values.aminmax()).tolist()
    return float(max(abs(low), abs(high)))


class _ErrorStats:
    """The statistics of an output's errors, as shares of their tolerances."""

    def __init__(self) -> None:
        self.max_abs_error = 0.0
        self._count = self._rows = 0
        self._worst = self._worst_row = self._squares = self._sum = self._outward_sum = 0.0
        self._column_squares: torch.Tensor | float = 0.0

    def add(self, block: ErrorBlock, *, is_whole_needed: bool) -> None:
        self._count, self._rows = self._count + block.wanted.numel(), self._rows + len(block.wanted)
        self.max_abs_error = max(self.max_abs_error, block.max_abs_error)
        if (shares := block.shares) is None:
            return
        if not is_whole_needed:
            self._worst = max(self._worst, _largest(shares))
            return
        squares, width = shares.square(), shares.shape[1]
        rows = squares.sum(1)
        outward = shares * block.wanted.sign().nan_to_num_(0)
        found = torch.stack([squares.max(), rows.max(), rows.sum(), shares.sum(), outward.sum()]).tolist()
        self._worst = max(self._worst, math.sqrt(found[0]))
        if width >= MIN_LINE_ELEMENTS:
            self._worst_row = max(self._worst_row, math.sqrt(found[1] / width))
        self._squares += found[2]
        self._sum += found[3]
        self._outward_sum += found[4]
        self._column_squares = squares.sum(0) + self._column_squares

    def limits_used(self, tolerance: OutputTolerance) -> dict[str, float]:
        """The share that is used of each limit, by its name in `Limits`."""
        limits = tolerance.limits
        if isinstance(self._column_squares, float) or not self._worst <= limits.worst:
            return {"worst": self._worst / limits.worst}
        count, worst_line = self._count, self._worst_row
        if self._rows >= MIN_LINE_ELEMENTS:
            worst_line = max(worst_line, math.sqrt(float(self._column_squares.max()) / self._rows))
        rms, bias = math.sqrt(self._squares / count), max(abs(self._sum), abs(self._outward_sum)) / count
        # The errors of a few elements do not average out, so up to a line's worth are judged as a line is.
        rms_limit = max(limits.rms, limits.line_rms * math.sqrt(min(MIN_LINE_ELEMENTS / count, 1)))
        return {
            "worst": self._worst / limits.worst,
            "bias": bias / (limits.bias + _BIAS_BY_CHANCE * rms / math.sqrt(count)),
            "rms": rms / rms_limit,
            "line_rms": worst_line / limits.line_rms,
        }


def _describe(limit: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: OutputTolerance) -> str:
    """The message for an output that exceeds that limit."""
    # Each limit can be exceeded only if some element exceeds it too.
    threshold = getattr(tolerance.limits, limit)
    report = MismatchReport(real(expected).shape)
    for got, wanted, shares, _ in error_blocks(actual, expected, tolerance):
        sizes = None if shares is None else shares.abs().view(-1)
        if sizes is None or not (wrong := sizes > threshold).any():
            report.skip(wanted.numel())
        else:
            report.add(got.reshape(-1), wanted.reshape(-1), sizes, wrong)
    if not tolerance.is_default:
        is_exact = tolerance.atol == tolerance.rtol == 0
        rule = "" if is_exact else f" by more than atol {tolerance.atol:.3g} + rtol {tolerance.rtol:.3g}"
        return report.describe(rule)
    rule = f" by more than {threshold * tolerance.scale_tol:.2g} of their size plus their local scale"
    opening = {
        "worst": "",
        "bias": "The errors lean in one direction, which rounding does not do. ",
        "rms": "The error as a whole is too large for rounding. ",
        "line_rms": "The error of a whole row or column is too large for rounding. ",
    }
    return opening[limit] + report.describe(rule)
