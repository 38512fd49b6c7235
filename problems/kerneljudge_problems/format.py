"""The typed declaration that turns a KernelBench-style file into a named problem."""

from typing import Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from kerneljudge.model import Model
from kerneljudge.results import Device, Parameters

MODULE_ENTRY = "Model"

Arrangement = Literal["given", "transposed", "padded", "misaligned"]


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

    def describe(self) -> str:
        return "The score is the speed-up over the baseline."


class Points(_Declared):
    """0 points at the baseline's time and 100 at `full_speedup`, linear in time between them."""

    rule: Literal["points"] = "points"
    full_speedup: float = Field(gt=1)

    def score(self, speedup: float) -> float:
        return min(100.0, max(0.0, 100 * (1 - 1 / speedup) / (1 - 1 / self.full_speedup)))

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


class Problem(_Declared):
    """The defaults describe a plain KernelBench problem."""

    entry: str = Field(default=MODULE_ENTRY, pattern=r"^[A-Za-z_]\w*$")
    """The reference: the `Model` class, or a function whose name a submission must use too."""
    cases: list[Parameters] = Field(default=[{}], min_length=1)
    """Keyword arguments for `get_inputs`, one set for each size."""
    cpu_cases: list[Parameters] = []
    """Small sizes that replace `cases` where there is no GPU."""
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

    @property
    def is_module(self) -> bool:
        return self.entry == MODULE_ENTRY

    @property
    def submission_entries(self) -> list[str]:
        """The names that a submission may define, the preferred one first."""
        return ["ModelNew", MODULE_ENTRY] if self.is_module else [self.entry]

    def cases_on(self, device: Device) -> list[Parameters]:
        return self.cpu_cases if device == "cpu" and self.cpu_cases else self.cases

    def hidden_cases_on(self, device: Device) -> list[HiddenCase]:
        return [case for case in self.hidden_cases if case.on_cpu or device != "cpu"]
