"""The messages between the worker and a candidate, a builder or the probe.

A submission can forge all that its candidate sends, so no report can name a verdict that scores above zero or
escapes scoring. There is one exception: on a worker with no GPU, it can say that it needs one.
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
"""How calls run: unmeasured, or under the kernel profiler, the candidate's timer or the outside clock."""
Fault = Literal[
    "wrong_answer", "compile_error", "runtime_error", "rule_violation", "resource_limit", "invalid_submission"
]
"""The verdicts that a candidate can report. All of them score zero."""
Cause = Literal["code", "no_gpu", "unknown"]
"""An exception's cause, by its type: the submission's code, the lack of a GPU, or possibly the host."""


class TensorSlot(Model):
    """The position and layout of a tensor in the arena."""

    offset: int
    size_bytes: int
    dtype: str
    shape: list[int]
    stride: list[int]


class CallSpec(Model):
    """One call of the submission: its arguments, and the arena slots of its inputs and outputs."""

    arguments: JsonValue
    """The packed arguments, in which a tensor is an index into `inputs`."""
    inputs: list[TensorSlot]
    outputs: list[TensorSlot]
    seed: int
    """The seed for randomness inside the call. It reveals nothing about the inputs."""
    written: list[int] = []
    """The indices of the inputs that count as outputs, after those that the call returns."""
    any_precision: bool = False
    """Whether an output is converted to its slot's dtype, where torch allows that cast."""


class SharedMemory(Model):
    """A region of the referee's memory for the candidate to map.

    Its descriptor comes with the instruction that lists it.
    """

    role: Literal["arena", "output_pool", "sync_flags"]
    size_bytes: int


class SetUpDevice(Model):
    """The first instruction to a candidate, a referee or the probe: start using this device."""

    kind: Literal["set_up_device"] = "set_up_device"
    device: Device


class ExtractCode(Model):
    """An instruction to find the code in the submitted text.

    None of that text has run yet, so the report can be trusted.
    """

    kind: Literal["extract_code"] = "extract_code"
    source: str
    entries: list[str]
    """The names that the code may give its entry point, the preferred one first."""


class CodeExtracted(Model):
    """The report for `ExtractCode`."""

    kind: Literal["code_extracted"] = "code_extracted"
    code: str
    """The code, padded so that each line has the number that it has in the source."""
    is_whole: bool
    """Whether the code is all of the source."""


class LoadSubmission(Model):
    """An instruction to import the submission. From then on the candidate is untrusted."""

    kind: Literal["load_submission"] = "load_submission"
    code: str
    entries: list[str]
    problem_code: str = ""
    """The problem's public code, for names that the submission uses without defining them."""
    default_dtype: str = "float32"
    modules: dict[str, str] = {}
    """The problem's modules, which the submission may import."""
    spec: JsonValue = None
    """A Frontier-CS specification.

    If it is given, the submission may be a `Solution` class, whose `solve` gets it in a file.
    """


class Construct(Model):
    """An instruction to construct the submission's module for a case."""

    kind: Literal["construct"] = "construct"
    arguments: JsonValue
    seed: int
    dtype: str | None = None
    """The type to cast the module's floating parameters and buffers to, if any."""
    inputs: list[TensorSlot] = []
    weights: dict[str, TensorSlot] = {}
    """The reference's parameters and buffers, to be copied over those of the same name and shape."""
    shared_memory: list[SharedMemory] = []


class RunCalls(Model):
    """An instruction to call the submission, and leave the outputs in shared memory."""

    kind: Literal["run_calls"] = "run_calls"
    calls: list[CallSpec]
    run_mode: RunMode
    shared_memory: list[SharedMemory] = []


class Done(Model):
    """The reply that has nothing to add: a process is ready, or has carried out its instruction."""

    kind: Literal["done"] = "done"


class Constructed(Model):
    """The report for `Construct`."""

    kind: Literal["constructed"] = "constructed"
    took_weights: bool
    """Whether the reference's weights were copied into the module."""


class Launches(Model):
    """The count and total time of one kernel's launches in one call."""

    name: str = Field(max_length=MAX_NAME_CHARS)
    own: bool
    """Whether it is the submission's own kernel, and not a library's."""
    count: int = Field(ge=1, le=10**9)
    time_us: float = Field(ge=0, lt=1e12)


class CallsFinished(Model):
    """The report for `RunCalls`.

    The list that belongs to the run mode has an item for each call, and the others are empty.
    """

    kind: Literal["ran"] = "ran"
    times_us: list[Microseconds] = []
    kernels: list[Annotated[list[Launches], Field(max_length=MAX_KERNELS)]] = []
    orders: list[Annotated[list[DimensionOrder], Field(max_length=_MAX_OUTPUTS)]] = Field(
        default=[], max_length=64
    )
    """For audited calls, the order in memory of each output's dimensions."""


class SubmissionFailed(Model):
    """The report that an instruction failed because of the submission."""

    kind: Literal["failed"] = "failed"
    fault: Fault
    message: str
    cause: Cause = "code"


class ErrorNoted(Model):
    """A report that a build or a launch has failed. The submission may still catch the error."""

    kind: Literal["error_noted"] = "error_noted"
    message: str
    cause: Cause = "code"


class Compiling(Model):
    """A report that Triton's compiler has started or stopped.

    The time between counts against the build limit.
    """

    kind: Literal["compiling"] = "compiling"
    active: bool


class Build(Model):
    """A candidate's request for an extension: the arguments of `load_inline` that decide what is built."""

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
    """The only instruction that a builder gets."""

    build: Build
    support: Path | None
    """The support library's folder for a build with thin headers, or None for the real headers."""


class Built(Model):
    """The result of a build. The library's descriptor comes with it, unless there is an error."""

    kind: Literal["built"] = "built"
    headers: Headers = "real"
    reason: str | None = Field(default=None, max_length=MAX_NAME_CHARS)
    """What the real headers were needed for."""
    error: str | None = None
    compiled: dict[str, str] = {}
    """With an error: the text of each file that its line numbers refer to."""


class Peaks(Model):
    """Upper bounds on what the GPU can do."""

    flops_per_us: float
    bytes_per_us: float
    cache_bytes: int
    cycles_per_us: float = 0
    """The clock cycles of all multiprocessors together, at the highest clock rate."""


class Versions(Model):
    """The probe's report: the versions of the software, and on a GPU its peak rates."""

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
