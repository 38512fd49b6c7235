"""The classes of a `PROBLEM` declaration, which gives a KernelBench-style file its cases and rules."""

import math
import random
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from kerneljudge.models.base import Model
from kerneljudge.models.cases import Parameters
from kerneljudge.models.problems import GemmLayout, Origin, Series
from kerneljudge.models.results import Device, GpuBaseline

MODULE_ENTRY = "Model"
WORKLOAD = "workload"
"""The parameter that gives a case's position among a problem's `workload_tolerances`."""
MAX_STORED_CHARS = 64 << 20
"""The limit on the text of a problem's `stored_tensors`."""

Arrangement = Literal["given", "transposed", "padded", "misaligned"]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


def distinct(cases: list[Parameters]) -> list[Parameters]:
    """Returns the cases without repeats, in their order."""
    return [case for number, case in enumerate(cases) if case not in cases[:number]]


class _DeclarationModel(Model):
    """The base of a declaration's classes. It rejects unknown fields, so that a typo is an error."""

    model_config = ConfigDict(extra="forbid")


class Tolerance(_DeclarationModel):
    """A fixed tolerance. An element passes if |actual - expected| <= atol + rtol * |expected|."""

    rtol: NonNegativeFloat
    """The relative tolerance."""
    atol: NonNegativeFloat
    """The absolute tolerance."""


class WorkloadTolerance(_DeclarationModel):
    """A tolerance that most elements must meet, as SOL-ExecBench and flashinfer-bench give to a workload."""

    rtol: NonNegativeFloat = 0.01
    """The relative tolerance."""
    atol: NonNegativeFloat = 0.01
    """The absolute tolerance."""
    matched_share: float = Field(default=0.99, ge=0, le=1)
    """The share of each output's elements that must be within the tolerance."""
    max_error: NonNegativeFloat | None = None
    """The limit on any element's error."""
    allows_minus_infinity: bool = False
    """Whether an element may be minus infinity where the reference's is. No other may be infinite, or NaN."""
    rule: Literal["sol", "flashinfer"] = "sol"
    """Whose rule it is. SOL-ExecBench adds atol and rtol * |expected|. flashinfer-bench takes the larger."""


class Speedup(_DeclarationModel):
    """The scoring rule under which the score is the speed-up over the baseline."""

    rule: Literal["speedup"] = "speedup"
    """The name of the scoring rule."""

    def score(self, speedup: float) -> float:
        """Returns the score for a speed-up."""
        return speedup

    def unbounded(self, speedup: float) -> float:
        """Returns the score before any limit, which this rule does not have."""
        return speedup

    def describe(self) -> str:
        """Returns the rule in words, for a problem's statement."""
        return "The score is the speed-up over the baseline."


class Points(_DeclarationModel):
    """A scoring rule: 0 points at the baseline's time and 100 at `full_speedup`, linear in time between."""

    rule: Literal["points"] = "points"
    """The name of the scoring rule."""
    full_speedup: float = Field(gt=1)
    """The speed-up over the baseline that earns 100 points."""

    def score(self, speedup: float) -> float:
        """Returns the score for a speed-up, from 0 to 100."""
        return min(100.0, max(0.0, self.unbounded(speedup)))

    def unbounded(self, speedup: float) -> float:
        """Returns the score before it is limited to the range from 0 to 100."""
        return 100 * (1 - 1 / speedup) / (1 - 1 / self.full_speedup)

    def describe(self) -> str:
        """Returns the rule in words, for a problem's statement."""
        return (
            f"The score is 0 at the baseline's time and 100 at {self.full_speedup:g} times its speed, "
            "linear in time. Equal scores rank by speed-up."
        )


class Between(_DeclarationModel):
    """A whole number that is drawn anew for each evaluation: `first`, `first + step`, and so on to `last`."""

    first: int
    """The smallest value."""
    last: int
    """The limit, which no value exceeds."""
    step: PositiveInt = 1
    """The distance between the values. With an odd `first`, a step of 2 gives odd numbers."""

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if self.last < self.first:
            raise ValueError("last must not be less than first")
        return self


class HiddenCase(_DeclarationModel):
    """A case that is checked, but is neither shown to submitters nor timed."""

    label: str = Field(min_length=1, max_length=200)
    """A description such as "odd sizes". It is all that a submission is told about the case if it fails."""
    parameters: Parameters = {}
    """The parameters that differ from those of the problem's first case."""
    drawn: dict[str, Between] = {}
    """The parameters that are drawn under the evaluation's secret seed."""
    arrangement: Arrangement = "given"
    """The memory layout of the input tensors.

    They are as `get_inputs` returns them, column-major, padded between rows, or off a 16-byte boundary.
    """
    on_cpu: bool = True
    """Whether the case also runs on a worker without a GPU."""


class Range(_DeclarationModel):
    """One series of a sweep: which parameters take the sweep's sizes, and what the others are."""

    label: str = Field(min_length=1, max_length=200)
    """The name of the series in tables and plots."""
    varied: list[str] = Field(min_length=1)
    """The names of the parameters that are set to each size."""
    parameters: Parameters = {}
    """The other parameters that differ from those of the problem's first case."""
    gemm: GemmLayout | None = None
    """The operands' layout, if each case is a plain fp16 matrix product of sizes M, N and K.

    CUTLASS can then be run for comparison.
    """


class Sweep(_DeclarationModel):
    """A range of sizes in even steps from `first` to `last`, which is run on request."""

    first: PositiveInt
    """The smallest size."""
    last: PositiveInt
    """The largest size."""
    steps: int = Field(ge=2, le=256)
    """The number of sizes, including the first and the last."""
    multiple: PositiveInt = 1
    """The number that each size is rounded up to a multiple of."""
    cpu_sizes: list[PositiveInt] = []
    """Small sizes that replace the steps on a worker without a GPU."""
    ranges: list[Range] = Field(min_length=1)
    """The series to run, each over all of the sizes."""

    def sizes_on(self, device: Device) -> list[int]:
        """Returns the sizes that run on that kind of device."""
        if device == "cpu" and self.cpu_sizes:
            return self.cpu_sizes
        exact = (self.first + (self.last - self.first) * n / (self.steps - 1) for n in range(self.steps))
        return sorted({math.ceil(size / self.multiple) * self.multiple for size in exact})


class Problem(_DeclarationModel):
    """A problem's declaration: its cases, tolerance, scoring and rules.

    The defaults describe a plain KernelBench problem.
    """

    entry: Identifier = MODULE_ENTRY
    """The name of the reference: the `Model` class, or a function that a submission must define too."""
    entry_is_class: bool = False
    """Whether `entry` is a module class not named `Model`. A submission defines that name plus `New`."""
    cases: list[Parameters] = Field(default=[{}], min_length=1)
    """The scored cases. Each is a set of keyword arguments for `get_inputs`."""
    cpu_cases: list[Parameters] = []
    """Small cases that replace `cases` on a worker without a GPU."""
    untimed_cases: list[Parameters] = []
    """Public cases that are checked once each, before the others, and not timed."""
    sweep: Sweep | None = None
    """The problem's whole range of sizes, which is run on request."""
    needs_gpu: bool = False
    """Whether the reference cannot run without a GPU. On a CPU, the verdict is then `unsupported`."""
    baseline: GpuBaseline | None = None
    """The baseline to score against. By default, the first in the file's `BASELINES`, or else `eager`."""
    tolerance: Tolerance | list[Tolerance | None] | None = None
    """The tolerance of all outputs, or of each in turn. By default, it follows an output's type and scale."""
    workload_tolerances: list[WorkloadTolerance] = []
    """A benchmark's tolerance for each value, from 0, of the cases' parameter `workload`."""
    backward: bool = False
    """Whether the gradients of the inputs and the parameters are checked and timed too."""
    scoring: Speedup | Points = Speedup()
    """The rule that turns a speed-up into a score."""
    hidden_cases: list[HiddenCase] = []
    """Cases that are checked, but are neither shown to submitters nor timed."""
    allow_tf32: bool = False
    """Whether fp32 outputs get the looser default tolerance of fp16 and bf16."""
    min_own_share: float = Field(default=0, ge=0, le=1)
    """The least share of the device's time, from 0 to 1, that a submission's own kernels must take."""
    output_arguments: list[NonNegativeInt] = []
    """The positions of arguments that the call writes. They are checked as outputs."""
    unvaried_arguments: list[NonNegativeInt] = []
    """The positions of arguments whose signs and scale matter to their meaning, and so are never varied."""
    writable_arguments: list[NonNegativeInt] = []
    """The positions of arguments that a submission may overwrite. They are not checked."""
    output_names: list[str] = []
    """The name of each output that the call returns. A dictionary with those keys will then do as well."""
    zeroed_destinations: bool = False
    """Whether, with destination passing, the tensors to write start as zeros, and not as poison."""
    stored_tensors: dict[str, str] = {}
    """Data for `get_inputs`, as text by name. Neither the statement nor a submission gets it."""
    origin: Origin | None = None
    """The Definition and Workloads that the problem was imported from, which its Traces repeat."""
    modules: dict[Identifier, str] = {}
    """The text of Python modules, by name, that the problem and its submissions can import."""
    leaderboards: list[str] = []
    """The names that a submission's `#!POPCORN leaderboard` line may give. If empty, any name is allowed."""

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if sum(map(len, self.stored_tensors.values())) > MAX_STORED_CHARS:
            raise ValueError(f"the stored tensors can take at most {MAX_STORED_CHARS >> 20} MiB as text")
        known = range(len(self.workload_tolerances))
        if known and any(case.get(WORKLOAD) not in known for case in self.cases + self.cpu_cases):
            raise ValueError(f"with workload_tolerances, each case needs a {WORKLOAD} from 0 to {known[-1]}")
        return self

    @property
    def is_module(self) -> bool:
        """Whether the reference is a `torch.nn.Module` class, and not a function."""
        return self.entry == MODULE_ENTRY or self.entry_is_class

    @property
    def submission_entries(self) -> list[str]:
        """The names that a submission may define, the preferred one first."""
        return [f"{self.entry}New", self.entry] if self.is_module else [self.entry]

    def tolerance_of(self, output: int) -> Tolerance | None:
        """Returns the declared tolerance of the output with that index, or None if it has the default."""
        if isinstance(self.tolerance, list):
            return self.tolerance[output] if output < len(self.tolerance) else None
        return self.tolerance

    def workload_tolerance(self, case: Parameters) -> WorkloadTolerance | None:
        """Returns the tolerance of a case's workload, or None if it has none."""
        return next((one for n, one in enumerate(self.workload_tolerances) if n == case.get(WORKLOAD)), None)

    def cases_on(self, device: Device) -> list[Parameters]:
        """Returns the scored cases for that kind of device."""
        return self.cpu_cases if device == "cpu" and self.cpu_cases else self.cases

    def sweep_on(self, device: Device) -> list[Parameters]:
        """Returns the sweep's cases for that kind of device, each once even if two series share it."""
        return distinct([case for series in self.series() for case in series.cases_on(device)])

    def series(self) -> list[Series]:
        """Returns the sweep's series with their cases written out. The list is empty if there is no sweep."""
        if (sweep := self.sweep) is None:
            return []

        def cases(size_range: Range, device: Device) -> list[Parameters]:
            fixed = self.cases_on(device)[0] | size_range.parameters
            return [fixed | dict.fromkeys(size_range.varied, size) for size in sweep.sizes_on(device)]

        return [
            Series(
                label=size_range.label,
                varied=size_range.varied,
                cases=cases(size_range, "cuda"),
                cpu_cases=cases(size_range, "cpu"),
                gemm=size_range.gemm,
            )
            for size_range in sweep.ranges
        ]

    def hidden_cases_on(self, device: Device, seed: str) -> list[HiddenCase]:
        """Returns the hidden cases for that kind of device, with all parameters filled in or drawn."""
        first, secret = self.cases_on(device)[0], random.Random(f"hidden cases {seed}")

        def filled_in(case: HiddenCase) -> HiddenCase:
            drawn = {name: secret.randrange(r.first, r.last + 1, r.step) for name, r in case.drawn.items()}
            return case.model_copy(update={"parameters": first | case.parameters | drawn})

        return [filled_in(case) for case in self.hidden_cases if case.on_cpu or device != "cpu"]
