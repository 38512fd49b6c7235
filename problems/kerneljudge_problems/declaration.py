"""The typed declaration that turns a KernelBench-style file into a named problem."""

import math
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from kerneljudge.models.base import Model
from kerneljudge.models.problems import GemmLayout, Series
from kerneljudge.models.results import Device, GpuBaseline, Parameters

MODULE_ENTRY = "Model"

Arrangement = Literal["given", "transposed", "padded", "misaligned"]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


def distinct(cases: list[Parameters]) -> list[Parameters]:
    return [case for number, case in enumerate(cases) if case not in cases[:number]]


class _Declared(Model):
    model_config = ConfigDict(extra="forbid")


class Tolerance(_Declared):
    """An element passes if |actual - expected| <= atol + rtol * |expected|."""

    rtol: NonNegativeFloat
    atol: NonNegativeFloat


class Speedup(_Declared):
    """The score is the speed-up over the baseline."""

    rule: Literal["speedup"] = "speedup"

    def score(self, speedup: float) -> float:
        return speedup

    def unbounded(self, speedup: float) -> float:
        return speedup

    def describe(self) -> str:
        return "The score is the speed-up over the baseline."


class Points(_Declared):
    """0 points at the baseline's time and 100 at `full_speedup`, linear in time between them."""

    rule: Literal["points"] = "points"
    full_speedup: float = Field(gt=1)

    def score(self, speedup: float) -> float:
        return min(100.0, max(0.0, self.unbounded(speedup)))

    def unbounded(self, speedup: float) -> float:
        return 100 * (1 - 1 / speedup) / (1 - 1 / self.full_speedup)

    def describe(self) -> str:
        return (
            f"The score is 0 at the baseline's time and 100 at {self.full_speedup:g} times its speed, "
            "linear in time. Equal scores rank by speed-up."
        )


class HiddenCase(_Declared):
    """A case that is checked but neither shown nor timed."""

    label: str = Field(min_length=1, max_length=200)
    """All that a submission which fails it is told, such as "odd sizes"."""
    parameters: Parameters = {}
    """They replace those of the first case."""
    arrangement: Arrangement = "given"
    """How the input tensors lie in memory: by columns, with gaps between rows, or off a 16-byte boundary."""
    on_cpu: bool = True


class Range(_Declared):
    """One way through a sweep's sizes, such as one layout."""

    label: str = Field(min_length=1, max_length=200)
    varied: list[str] = Field(min_length=1)
    """The parameters that take each size."""
    parameters: Parameters = {}
    """They replace those of the first case."""
    gemm: GemmLayout | None = None
    """The layout, if each case is a plain fp16 product of sizes M, N and K, which CUTLASS can run too."""


class Sweep(_Declared):
    """Even steps from `first` to `last`, each rounded up to a multiple of `multiple`."""

    first: PositiveInt
    last: PositiveInt
    steps: int = Field(ge=2, le=256)
    multiple: PositiveInt = 1
    cpu_sizes: list[PositiveInt] = []
    """Small sizes that replace the steps where there is no GPU."""
    ranges: list[Range] = Field(min_length=1)

    def sizes_on(self, device: Device) -> list[int]:
        if device == "cpu" and self.cpu_sizes:
            return self.cpu_sizes
        exact = (self.first + (self.last - self.first) * n / (self.steps - 1) for n in range(self.steps))
        return sorted({math.ceil(size / self.multiple) * self.multiple for size in exact})


class Problem(_Declared):
    """The defaults describe a plain KernelBench problem."""

    entry: Identifier = MODULE_ENTRY
    """The reference: the `Model` class, or a function whose name a submission must use too."""
    entry_is_class: bool = False
    """For a module under another name than `Model`. A submission defines that name with `New` added."""
    cases: list[Parameters] = Field(default=[{}], min_length=1)
    """Keyword arguments for `get_inputs`, one set for each size."""
    cpu_cases: list[Parameters] = []
    """Small sizes that replace `cases` where there is no GPU."""
    untimed_cases: list[Parameters] = []
    """Public cases that are checked once each, before the others, and not timed."""
    sweep: Sweep | None = None
    """The whole range of sizes, which is run on request."""
    needs_gpu: bool = False
    baseline: GpuBaseline | None = None
    """What is scored against. By default the first of `BASELINES`, or else `eager`."""
    tolerance: Tolerance | None = None
    """By default it follows the output's type and scale."""
    scoring: Speedup | Points = Speedup()
    hidden_cases: list[HiddenCase] = []
    allow_tf32: bool = False
    """Gives fp32 outputs the default tolerance of the half types."""
    min_own_share: float = Field(default=0, ge=0, le=1)
    """The least share of the time that a submission's own kernels must take."""
    output_arguments: list[NonNegativeInt] = []
    """The positions of arguments that the call writes. They are checked as outputs."""
    unvaried_arguments: list[NonNegativeInt] = []
    """The positions of arguments whose signs and scale are part of their meaning."""
    writable_arguments: list[NonNegativeInt] = []
    """The positions of arguments that a submission may overwrite. They are not checked."""
    modules: dict[Identifier, str] = {}
    """The text of Python modules, by name, that the problem and its submissions can import."""
    leaderboards: list[str] = []
    """The names that a submission's `#!POPCORN leaderboard` line may have. By default any."""

    @property
    def is_module(self) -> bool:
        return self.entry == MODULE_ENTRY or self.entry_is_class

    @property
    def submission_entries(self) -> list[str]:
        """The names that a submission may define, the preferred one first."""
        return [f"{self.entry}New", self.entry] if self.is_module else [self.entry]

    def cases_on(self, device: Device) -> list[Parameters]:
        return self.cpu_cases if device == "cpu" and self.cpu_cases else self.cases

    def sweep_on(self, device: Device) -> list[Parameters]:
        """Each case once, although two ranges may cross."""
        return distinct([case for one in self.series() for case in one.cases_on(device)])

    def series(self) -> list[Series]:
        if (sweep := self.sweep) is None:
            return []

        def cases(way: Range, device: Device) -> list[Parameters]:
            fixed = self.cases_on(device)[0] | way.parameters
            return [fixed | dict.fromkeys(way.varied, size) for size in sweep.sizes_on(device)]

        return [
            Series(
                label=way.label,
                varied=way.varied,
                cases=cases(way, "cuda"),
                cpu_cases=cases(way, "cpu"),
                gemm=way.gemm,
            )
            for way in sweep.ranges
        ]

    def hidden_cases_on(self, device: Device) -> list[HiddenCase]:
        """Each with all of its parameters."""
        first = self.cases_on(device)[0]
        return [
            case.model_copy(update={"parameters": first | case.parameters})
            for case in self.hidden_cases
            if case.on_cpu or device != "cpu"
        ]
