"""The messages between the worker and a candidate, a builder or the probe.

A submission can forge all that its candidate sends, so none of it can name a verdict that scores above zero
or escapes scoring.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from kerneljudge.model import Model
from kerneljudge.results import Device

Microseconds = Annotated[float, Field(gt=1e-3, lt=1e12)]
Fault = Literal[
    "wrong_answer", "compile_error", "runtime_error", "rule_violation", "resource_limit", "invalid_submission"
]


class Slot(Model):
    """Where a tensor lies in the arena."""

    offset: int
    size_bytes: int
    dtype: str
    shape: list[int]
    stride: list[int]


class Call(Model):
    arguments: JsonValue
    """Packed, with tensors as indices into `inputs`."""
    inputs: list[Slot]
    outputs: list[Slot]
    seed: int
    """For randomness inside the call. It says nothing about the inputs."""


class Prepare(Model):
    kind: Literal["prepare"] = "prepare"
    device: Device


class Load(Model):
    kind: Literal["load"] = "load"
    source: str
    entries: list[str]


class Construct(Model):
    kind: Literal["construct"] = "construct"
    arguments: JsonValue
    seed: int


class Run(Model):
    """Comes with the arena's descriptor whenever there is a new arena."""

    kind: Literal["run"] = "run"
    arena_bytes: int
    calls: list[Call]


class Done(Model):
    kind: Literal["done"] = "done"


class Ran(Model):
    kind: Literal["ran"] = "ran"
    times_us: list[Microseconds]


class Failed(Model):
    kind: Literal["failed"] = "failed"
    fault: Fault
    message: str


class Compiling(Model):
    """Triton's compiler has started or stopped, so time is charged to the other limit."""

    kind: Literal["compiling"] = "compiling"
    active: bool


class Build(Model):
    """The arguments of `load_inline` that decide what is built."""

    kind: Literal["build"] = "build"
    name: str = Field(pattern=r"^[A-Za-z_]\w{0,150}$")
    cpp_sources: str | list[str]
    cuda_sources: str | list[str] | None = None
    functions: str | list[str] | dict[str, str] | None = None
    extra_cflags: list[str] | None = None
    extra_cuda_cflags: list[str] | None = None
    extra_ldflags: list[str] | None = None
    extra_include_paths: list[str] | None = None
    with_cuda: bool | None = None
    is_python_module: bool = True
    with_pytorch_error_handling: bool = True
    no_implicit_headers: bool = False

    @property
    def needs_cuda(self) -> bool:
        return bool(self.cuda_sources or self.with_cuda)


class Built(Model):
    """Comes with the library's descriptor, unless there is an error."""

    kind: Literal["built"] = "built"
    error: str | None = None


class Versions(Model):
    """The probe's answer to `Prepare`."""

    versions: dict[str, str]


Order = Load | Construct | Run
Report = Done | Ran | Failed | Compiling | Build

ORDER: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="kind")])
REPORT: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
PREPARE = TypeAdapter(Prepare)
DONE = TypeAdapter(Done)
BUILD = TypeAdapter(Build)
BUILT = TypeAdapter(Built)
VERSIONS = TypeAdapter(Versions)
