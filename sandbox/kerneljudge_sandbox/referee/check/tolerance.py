"""Tolerances: how far an output may be from the reference's."""

import statistics
from collections import defaultdict

import torch

from kerneljudge_problems import Problem, Tolerance
from kerneljudge_sandbox.referee.chunks import real

_SINGLE = 1e-4
_HALF = 1e-2
_LARGEST = 1e300


def flat_tolerance(dtype: torch.dtype) -> Tolerance:
    """KernelBench's tolerance, which is the same whatever the size of the values."""
    tolerance = _HALF if dtype.itemsize <= 2 else _SINGLE
    return Tolerance(rtol=tolerance, atol=tolerance)


def scaled_tolerance(expected: torch.Tensor, rms: float, *, allow_tf32: bool = False) -> Tolerance:
    """The default tolerance, which scales with the output's RMS.

    Under a flat one, zeros would pass for any output that is small.
    """
    dtype = real(expected).dtype
    if not dtype.is_floating_point:
        return Tolerance(rtol=0, atol=0)
    tolerance, limits = _HALF if allow_tf32 else flat_tolerance(dtype).rtol, torch.finfo(dtype)
    # Never less than one step of the type; and fast arithmetic flushes fp32's subnormals to zero.
    step = max(limits.tiny * limits.eps, torch.finfo(torch.float32).tiny)
    return Tolerance(rtol=max(tolerance, limits.eps), atol=max(tolerance * rms, step))


def widened(tolerance: Tolerance, slack: float) -> Tolerance:
    return Tolerance(rtol=tolerance.rtol, atol=min(tolerance.atol + slack, _LARGEST))


class ToleranceRule:
    """The source of one case's tolerances.

    It remembers each output's usual scale, and uses that for an output that comes out small by cancellation.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._usual: dict[int, list[float]] = defaultdict(list)

    def tolerance(
        self, number: int, expected: torch.Tensor, rms: float, *, given: bool, is_cast: bool = False
    ) -> Tolerance:
        """The tolerance of one output in one call.

        `given` says that the inputs are the problem's own. `is_cast` says that a request has changed the
        types for which the problem declared its tolerance.
        """
        if given:
            self._usual[number].append(rms)
        usual = statistics.median(self._usual[number] or [rms])
        default = scaled_tolerance(expected, max(rms, usual), allow_tf32=self._problem.allow_tf32)
        if (declared := self._problem.tolerance) is None:
            return default
        if is_cast:
            declared = Tolerance(rtol=max(declared.rtol, default.rtol), atol=max(declared.atol, default.atol))
        # It was declared for the problem's own inputs, so it grows with any that we have made larger.
        growth = 0 if given or not usual else min(max(rms / usual - 1, 0), _LARGEST)
        return widened(declared, declared.atol * growth)
