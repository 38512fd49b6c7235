"""The parts of a result that are about one case: its measurements, or how it failed."""

from typing import Literal

from pydantic import PositiveFloat

from kerneljudge.models.base import Model

Parameters = dict[str, bool | int | float | str | list[int]]
"""One case of a problem: the keyword arguments of its `get_inputs`."""


class Spread(Model):
    """Statistics of the times of a case's timed calls."""

    mean_us: float
    """The mean, in microseconds."""
    std_us: float
    """The standard deviation, in microseconds."""
    min_us: float
    """The time of the fastest call, in microseconds."""
    max_us: float
    """The time of the slowest call, in microseconds."""


class Passes(Model):
    """The median times of the forward and the backward pass, in microseconds."""

    forward_us: PositiveFloat
    """The time of the submission's forward pass."""
    backward_us: PositiveFloat
    """The time of the submission's backward pass."""
    baseline_forward_us: PositiveFloat
    """The time of the baseline's forward pass."""
    baseline_backward_us: PositiveFloat
    """The time of the baseline's backward pass."""


class Mismatch(Model):
    """How an output differed from the reference's."""

    kind: Literal["values", "shape", "dtype"]
    """What was wrong. The wrong number of outputs counts as `shape`."""
    max_abs_error: float | None = None
    """For wrong values, the largest absolute error among the finite ones."""
    max_rel_error: float | None = None
    """For wrong values under `checks: sol`, the largest relative error among the finite ones."""


class FailedCase(Model):
    """The scored case in which a submission was refused."""

    index: int
    """The case's position in the problem's list, from 0."""
    mismatch: Mismatch | None = None
    """How an output differed. Null for any other fault."""


class CaseResult(Model):
    """The measurements for one case (one input size) that the submission passed.

    Whatever was not measured is null.
    """

    parameters: Parameters
    """The case's parameters, such as its sizes."""
    calls_checked: int
    """The number of calls whose outputs were checked."""
    max_abs_error: float
    """The largest absolute difference between an output element and the reference's."""
    max_rel_error: float | None = None
    """Under `checks: sol`, the largest relative error."""
    tolerance_used: float | None = None
    """The largest share, from 0 to 1, that was used of any of the tolerance's limits."""
    own_share: float | None = None
    """The share of the device's time, from 0 to 1, that the submission's own kernels took."""
    time_us: PositiveFloat | None = None
    """The median time of one call, in microseconds. With `backward`, a call is both passes."""
    passes: Passes | None = None
    """With `backward`, the time of each pass."""
    interval_us: tuple[float, float] | None = None
    """The 95% confidence interval of `time_us`, or the range of the samples if there are fewer than six."""
    spread: Spread | None = None
    """The mean, standard deviation and range of the timed calls."""
    host_us: float | None = None
    """The median time that the host spends in one call, in microseconds. It is never scored."""
    outside_time_us: float | None = None
    """The time of one call by the clock outside the submission's process. It equals `time_us`."""
    outside_resolution_us: float | None = None
    """The uncertainty of that clock's calibration, in microseconds. Both intervals include it."""
    baseline_us: PositiveFloat | None = None
    """The median time of one call of the baseline, in microseconds."""
    baseline_interval_us: tuple[float, float] | None = None
    """The 95% confidence interval of `baseline_us`."""
    speedup: PositiveFloat | None = None
    """The baseline's time divided by the submission's."""
    speedups: dict[str, PositiveFloat] | None = None
    """The speed-up over each baseline that was timed, by name.

    The baseline that is scored against is first.
    """
    samples: int | None = None
    """The number of timing samples that `time_us` is the median of."""
    tflops: float | None = None
    """The rate of arithmetic, in 10^12 floating-point operations per second."""
    gb_per_s: float | None = None
    """The rate of memory traffic, in 10^9 bytes per second."""
    roofline_share: float | None = None
    """The shortest time that the GPU's peak rates allow for the case's work, as a share of `time_us`."""
    bound_by: Literal["compute", "memory"] | None = None
    """Which peak rate, arithmetic or memory bandwidth, sets that shortest time."""
    sm_clock_mhz: tuple[int, int] | None = None
    """The lowest and highest GPU clock frequency seen while timing, in MHz."""
    throttled_by: list[str] | None = None
    """The reasons why the GPU lowered its clock frequency while timing. Empty if it did not."""
