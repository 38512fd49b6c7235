"""Tolerances: how far an output may be from the reference's."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace

import torch

from kerneljudge_problems import Problem, WorkloadTolerance

_SINGLE = 1e-4
HALF = 1e-2
_LARGEST = 1e300
_MAX_WORKLOAD_ATOL = 0.25  # Of the output's RMS. Some workloads declare more than the outputs' whole size.
# Formulas such as 1 + tanh(x) have an absolute error of this size, however small their result is.
_SATURATION_ERROR = 1e-6


@dataclass(frozen=True)
class Limits:
    """The limits on an output's errors, each of which is first divided by its element's tolerance."""

    worst: float = 1
    line_rms: float = math.inf
    """For the RMS of one row or one column."""
    rms: float = math.inf
    bias: float = math.inf
    """For the mean, and for the mean in the direction away from zero."""


# fp32's tolerance is already hundreds of steps, and a long sum's error can use half of it in one direction.
_WIDE_LIMITS = Limits(worst=1, line_rms=0.5, rms=0.5, bias=0.5)
_HALF_LIMITS = Limits(worst=4, line_rms=1, rms=0.5, bias=0.25)  # A rounded constant is a bias of half a step.
_FP8_LIMITS = replace(_HALF_LIMITS, bias=0.1)


@dataclass(frozen=True)
class OutputTolerance:
    """The tolerance of one output. An element's is atol + rtol * |expected| + scale_tol * its local scale."""

    rtol: float
    atol: float
    scale_tol: float = 0
    least_scale: float = 0
    limits: Limits = Limits()
    of_workload: WorkloadTolerance | None = None
    """A second tolerance, by which an output that fails this one may still pass."""

    @property
    def is_default(self) -> bool:
        """Whether it is our own rule, and not fixed figures that every element must meet."""
        return self.scale_tol > 0

    def widened(self, *, factor: float = 1, atol: float = 0) -> "OutputTolerance":
        """A copy with `atol` added, and then all of it multiplied by `factor` if that is above 1."""
        factor = min(max(factor, 1), 1e30)
        return replace(
            self,
            rtol=self.rtol * factor,
            atol=min((self.atol + atol) * factor, _LARGEST),
            scale_tol=self.scale_tol * factor,
        )


EXACT = OutputTolerance(rtol=0, atol=0)


def flat_tolerance(dtype: torch.dtype) -> OutputTolerance:
    """KernelBench's tolerance, which is the same whatever the size of the values."""
    tolerance = HALF if dtype.itemsize <= 2 else _SINGLE
    return OutputTolerance(rtol=tolerance, atol=tolerance)


def default_tolerance(
    dtype: torch.dtype, rms: float, *, least_scale: float = 0, allow_tf32: bool = False
) -> OutputTolerance:
    """The default tolerance for an output of a real type, whose RMS is `rms`."""
    if not dtype.is_floating_point:
        return EXACT
    size_bytes = min(dtype.itemsize, 2) if allow_tf32 else dtype.itemsize
    share, info = HALF if size_bytes <= 2 else _SINGLE, torch.finfo(dtype)
    # Never less than one step of the type; and fast arithmetic flushes fp32's subnormals to zero.
    step = max(info.tiny * info.eps, torch.finfo(torch.float32).tiny)
    return OutputTolerance(
        rtol=max(share, info.eps),
        atol=max(_SATURATION_ERROR * min(rms, 1), step),
        scale_tol=share,
        least_scale=least_scale,
        limits={1: _FP8_LIMITS, 2: _HALF_LIMITS}.get(size_bytes, _WIDE_LIMITS),
    )


class ToleranceRule:
    """The source of one case's tolerances.

    It remembers each output's usual scale, and uses that for an output that comes out small by cancellation.
    """

    def __init__(self, problem: Problem, of_workload: WorkloadTolerance | None = None) -> None:
        self._problem = problem
        self._of_workload = of_workload
        self._usual: dict[int, list[float]] = defaultdict(list)

    def tolerance(
        self, number: int, dtype: torch.dtype, rms: float, *, given: bool, is_cast: bool = False
    ) -> OutputTolerance:
        """The tolerance of one output in one call.

        `given` says that the inputs are the problem's own. `is_cast` says that a request has changed the
        types for which the problem declared its tolerance.
        """
        if given:
            self._usual[number].append(rms)
        usual = statistics.median(self._usual[number] or [rms])
        # A variant can saturate whole rows, so there the scale is never less than the whole output's.
        least_scale = max(rms, usual) if not given or rms < usual / 2 else 0
        # A workload's tolerance may allow TF32, and says nothing of how far that errs on a variant.
        allow_tf32 = self._problem.allow_tf32 or (self._of_workload is not None and not given)
        default = default_tolerance(dtype, rms, least_scale=least_scale, allow_tf32=allow_tf32)
        # A declared one is for the problem's own inputs, so it grows with any that we have made larger.
        growth = 1 if given or not usual or not dtype.is_floating_point else max(rms / usual, 1)
        if (declared := self._problem.tolerance_of(number)) is None or dtype == torch.bool:
            if self._of_workload is None or not dtype.is_floating_point:
                return default
            atol = min(self._of_workload.atol * growth, _MAX_WORKLOAD_ATOL * rms)
            return replace(default, of_workload=self._of_workload.model_copy(update={"atol": atol}))
        rtol, atol = declared.rtol, declared.atol
        if is_cast:
            rtol, atol = max(rtol, default.rtol), max(atol, default.scale_tol * max(rms, usual))
        return OutputTolerance(rtol, min(atol * min(growth, _LARGEST), _LARGEST))
