"""The typed declaration that turns a KernelBench-style file into a named problem."""

from typing import Literal

from pydantic import ConfigDict, Field, NonNegativeFloat

from kerneljudge.model import Model
from kerneljudge.results import Device, Parameters

MODULE_ENTRY = "Model"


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

    @property
    def is_module(self) -> bool:
        return self.entry == MODULE_ENTRY

    @property
    def submission_entries(self) -> list[str]:
        """The names that a submission may define, the preferred one first."""
        return ["ModelNew", MODULE_ENTRY] if self.is_module else [self.entry]

    def cases_on(self, device: Device) -> list[Parameters]:
        return self.cpu_cases if device == "cpu" and self.cpu_cases else self.cases
