"""The messages between the worker and a candidate, a builder or the probe.

A submission can forge all that its candidate sends, so none of it can name a verdict that scores above zero
or escapes scoring. There is one exception: on a worker with no GPU, it can say that it needs one.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge.models.results import Device, Headers

SOLUTION_CLASS = "Solution"
MAX_KERNELS = 64
MAX_NAME_CHARS = 200
_MAX_OUTPUTS = 1024

DimensionOrder = Annotated[list[Annotated[int, Field(ge=0, lt=64)]], Field(max_length=64)]
"""A dense tensor's dimensions, from the outermost in memory to the innermost."""
Microseconds = Annotated[float, Field(gt=1e-3, lt=1e12)]
RunMode = Literal["plain", "watched", "timed", "audited"]
Fault = Literal[
    "wrong_answer", "compile_error", "runtime_error", "rule_violation", "resource_limit", "invalid_submission"
]
Cause = Literal["code", "no_gpu", "unknown"]
"""Of an exception, by its type: the submission's code, the lack of a GPU, or possibly the host."""


class TensorSlot(Model):
    """Where a tensor lies in the arena."""

    offset: int
    size_bytes: int
    dtype: str
    shape: list[int]
    stride: list[int]


class Call(Model):
    arguments: JsonValue
    """Packed, with tensors as indices into `inputs`."""
    inputs: list[TensorSlot]
    outputs: list[TensorSlot]
    seed: int
    """For randomness inside the call. It says nothing about the inputs."""
    written: list[int] = []
    """The inputs that count as outputs, after those that the call returns."""
    any_precision: bool = False
    """Whether an output is converted to its slot's dtype, where torch allows that cast."""


class SharedMemory(Model):
    """Memory of the referee's, whose descriptor comes with the order that lists it."""

    role: Literal["arena", "outbox", "bell"]
    size_bytes: int


class SetUpDevice(Model):
    kind: Literal["prepare"] = "prepare"
    device: Device


class ExtractCode(Model):
    """Find the code in what was sent. Nothing of it runs yet, so the answer can be trusted."""

    kind: Literal["extract"] = "extract"
    source: str
    entries: list[str]


class CodeExtracted(Model):
    kind: Literal["extracted"] = "extracted"
    code: str
    """Each line has the number that it has in the source."""
    is_whole: bool
    """Whether it is all of the source."""


class LoadSubmission(Model):
    kind: Literal["load"] = "load"
    code: str
    entries: list[str]
    problem_code: str = ""
    """The problem's public code, for names that the submission uses without defining them."""
    default_dtype: str = "float32"
    modules: dict[str, str] = {}
    """The problem's modules, which the submission may import."""
    spec: JsonValue = None
    """If not None, the submission may be a `Solution` class, whose `solve` is given this in a file."""


class Construct(Model):
    kind: Literal["construct"] = "construct"
    arguments: JsonValue
    seed: int
    dtype: str | None = None
    """To cast the module's floating parameters and buffers to."""
    inputs: list[TensorSlot] = []
    weights: dict[str, TensorSlot] = {}
    """The reference's parameters and buffers, to be copied over those of the same name and shape."""
    shares: list[SharedMemory] = []


class RunCalls(Model):
    kind: Literal["run"] = "run"
    calls: list[Call]
    run_mode: RunMode
    shares: list[SharedMemory] = []


class Done(Model):
    kind: Literal["done"] = "done"


class Constructed(Model):
    kind: Literal["constructed"] = "constructed"
    took_weights: bool


class Launches(Model):
    """All launches of one kernel in one call."""

    name: str = Field(max_length=MAX_NAME_CHARS)
    own: bool
    count: int = Field(ge=1, le=10**9)
    time_us: float = Field(ge=0, lt=1e12)


class CallsFinished(Model):
    """One list is filled, according to the order's manner, with an item for each call."""

    kind: Literal["ran"] = "ran"
    times_us: list[Microseconds] = []
    kernels: list[Annotated[list[Launches], Field(max_length=MAX_KERNELS)]] = []
    orders: list[Annotated[list[DimensionOrder], Field(max_length=_MAX_OUTPUTS)]] = Field(
        default=[], max_length=64
    )


class SubmissionFailed(Model):
    kind: Literal["failed"] = "failed"
    fault: Fault
    message: str
    cause: Cause = "code"


class ErrorNoted(Model):
    """A build or a launch has failed. The submission may yet catch the error."""

    kind: Literal["noted"] = "noted"
    message: str
    cause: Cause = "code"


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

    @property
    def may_include_torch(self) -> bool:
        sources = f"{self.cpp_sources}{self.cuda_sources}"
        return not self.no_implicit_headers or "torch/" in sources or "ATen/" in sources


class BuildRequest(Model):
    """A builder's one order."""

    build: Build
    support: Path | None
    """The support library's folder, for a build against the facade."""


class Built(Model):
    """Comes with the library's descriptor, unless there is an error."""

    kind: Literal["built"] = "built"
    headers: Headers = "real"
    reason: str | None = Field(default=None, max_length=MAX_NAME_CHARS)
    """What the real headers were needed for."""
    error: str | None = None
    compiled: dict[str, str] = {}
    """With an error: the text of each file that its line numbers refer to."""


class Peaks(Model):
    """What the GPU can do at the very most."""

    flops_per_us: float
    bytes_per_us: float
    cache_bytes: int
    cycles_per_us: float = 0
    """Of all multiprocessors together, at the highest clock."""


class Versions(Model):
    """The probe's answer to `SetUpDevice`."""

    versions: dict[str, str]
    peaks: Peaks | None = None


CandidateInstruction = ExtractCode | LoadSubmission | Construct | RunCalls
CandidateReport = (
    Done | CodeExtracted | Constructed | CallsFinished | SubmissionFailed | ErrorNoted | Compiling | Build
)

CANDIDATE_INSTRUCTION: TypeAdapter[CandidateInstruction] = TypeAdapter(
    Annotated[CandidateInstruction, Field(discriminator="kind")]
)
CANDIDATE_REPORT: TypeAdapter[CandidateReport] = TypeAdapter(
    Annotated[CandidateReport, Field(discriminator="kind")]
)
SET_UP_DEVICE = TypeAdapter(SetUpDevice)
DONE = TypeAdapter(Done)
BUILD_REQUEST = TypeAdapter(BuildRequest)
BUILT = TypeAdapter(Built)
VERSIONS = TypeAdapter(Versions)
