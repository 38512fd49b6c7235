"""Submissions: the request that a caller sends, and the stored submission that it gets back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, StringConstraints, model_validator

from kerneljudge.errors import suggestion
from kerneljudge.models.base import Model
from kerneljudge.models.diagnoses import Diagnostic
from kerneljudge.models.files import SUBMISSION_FILE, CompileOptions, EntryPoint, EntryPointText, Files
from kerneljudge.models.results import Baseline, Checks, GpuBaseline, Precision, Result

MAX_SOURCE_CHARS = 1_000_000
MAX_WAIT_S = 300
MAX_METADATA_BYTES = 4096
_MAX_METADATA_DEPTH = 20  # A page of submissions must stay within what JSON parsers take.


def _check_source(text: str) -> str:
    if not text.strip("\ufeff \t\r\n"):
        raise ValueError("is empty; send the text of a Python file")
    if "\0" in text:
        raise ValueError("contains a NUL character; send the text of a Python file")
    return text


def check_label(text: str) -> str:
    """Returns the text unchanged, or raises ValueError if it has a character that is not printable."""
    if not text.isprintable():
        raise ValueError("contains a control character")
    return text


def _check_metadata(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        encoded = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except ValueError:
        raise ValueError("has a number that is not finite, or text that is not valid Unicode") from None
    if len(encoded) > MAX_METADATA_BYTES:
        raise ValueError(f"can have at most {MAX_METADATA_BYTES:,} bytes as JSON")
    if _depth_of(metadata) > _MAX_METADATA_DEPTH:
        raise ValueError(f"can be nested at most {_MAX_METADATA_DEPTH} deep")
    return metadata


def _depth_of(value: JsonValue) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth_of, items), default=0) if isinstance(items, list) else 0


Source = Annotated[str, StringConstraints(max_length=MAX_SOURCE_CHARS), AfterValidator(_check_source)]
"""The text of a Python file, or of a model's reply that contains one."""
Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(check_label)
]
"""A short name on one line, such as a submitter's or a tag."""
PublicReason = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000), AfterValidator(check_label)
]
"""A maintainer's reason for a change, on one line."""


class SubmissionRequest(Model):
    """A request to judge a kernel against a named problem, or against a reference that is sent with it."""

    model_config = ConfigDict(extra="forbid")

    source: Source | None = None
    """A Python file that defines `ModelNew` or the problem's function, or a model's reply that contains one.

    It may be left out if `entry_point` names one of the `files`.
    """
    files: Files = {}
    """More files, as the text of each by its path. They are in the folder in which the submission runs."""
    entry_point: EntryPointText | None = None
    """The file and the function to judge, such as `kernel.cu::forward`. By default, `source` is judged.

    If the file is not among the `files`, then `source` is its text.
    """
    compile_options: CompileOptions | None = None
    """The flags for C++ and CUDA files that the submission does not build itself."""
    destination_passing: bool = False
    """Whether the function gets tensors to write its outputs to, after its inputs. Its result is ignored."""
    problem: Label | None = None
    """The name of the problem to judge against. Give either this or `reference`."""
    problem_version: Label | None = None
    """The version of the problem to judge against. By default, and to be ranked, it is the current one."""
    reference: Source | None = None
    """The text of a problem to judge against, with or without a `PROBLEM`. Such results are not ranked."""
    entry: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w{0,99}$")
    """The name of the class in `reference`, if not `Model`. The submission defines that name plus `New`."""
    mode: Literal["score", "verify"] = "score"
    """`score` checks the outputs and times the kernel. `verify` only checks the outputs."""
    checks: Checks = "strict"
    """`strict` applies all checks. The others apply only a benchmark's own rule, and are not ranked.

    `sol` is the rule of SOL-ExecBench, or of flashinfer-bench for a problem that was imported from it.
    """
    backward: bool = False
    """Whether to check and time the gradients too. Unless the problem declares that, it is not ranked."""
    precision: Precision | None = None
    """The type to cast the floating-point inputs and both modules to.

    If that changes any of the problem's types, the result is not ranked.
    """
    require_own_kernel: bool = True
    """Whether a kernel that the submission wrote must run in its calls.

    If false, the result is not ranked.
    """
    min_own_share: float | None = Field(default=None, ge=0, le=1)
    """The least share of the device's time, from 0 to 1, that the submission's own kernels must take.

    By default it is the problem's. With a lower value than that, the result is not ranked.
    """
    allow_tf32: bool = False
    """Whether fp32 outputs get the looser default tolerance of fp16 and bf16.

    Unless the problem allows that too, the result is not ranked.
    """
    baseline: GpuBaseline | None = None
    """The baseline to score against in place of the problem's own. The result is then not ranked."""
    baselines: list[Baseline] = Field(default=[], max_length=4)
    """More baselines to time and report the speed-up over. They do not affect the score."""
    sweep: bool = False
    """Whether to run the problem's whole range of sizes in place of its scored cases.

    It is then not ranked.
    """
    cases: list[Annotated[int, Field(ge=0)]] = Field(default=[], max_length=1024)
    """The positions, from 0, of the only scored cases to run. By default all run. Only then is it ranked."""
    diagnose: list[Diagnostic] = Field(default=[], max_length=2)
    """`profile` says why an accepted kernel is slow, and `sanitize` finds bad memory accesses and races.

    Each takes several seconds, and neither affects the verdict or the score.
    """
    submitter: Label = "anonymous"
    """The name to show on the leaderboard. If the request is sent with a key, the key's name is used."""
    hardware: Label | None = None
    """Words from the name of the GPU to run on, such as `H100`, or `cpu`. By default, any worker is used."""
    tags: list[Label] = Field(default=[], max_length=32)
    """Labels that are stored with the submission, and by which it can be found."""
    metadata: Annotated[dict[str, JsonValue], AfterValidator(_check_metadata)] | None = None
    """Any JSON object of up to 4,096 bytes, such as a training step. It is returned with the submission."""
    timeout_s: float = Field(default=120, gt=0, le=3600)
    """The limit on the submission's total running time, in seconds. Compiling has its own limit."""
    fresh: bool = False
    """Whether to run a new evaluation even if an identical submission has a cached result."""
    compete: bool = True
    """Whether the result may enter the leaderboard.

    If false, a would-be leader is not measured a second time.
    """

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, fields: object) -> object:
        """Drops optional fields that are null.

        Data frames write null for a field that only some rows have.
        """
        if not isinstance(fields, dict):
            return fields
        known = cls.model_fields  # All of them are optional.
        return {name: value for name, value in fields.items() if value is not None or name not in known}

    @model_validator(mode="after")
    def _names_one_problem(self) -> Self:
        if (self.problem is None) == (self.reference is None):
            raise ValueError("send exactly one of 'problem' (a name) and 'reference' (a problem's text)")
        if self.entry is not None and self.reference is None:
            raise ValueError("'entry' goes with 'reference'; a named problem has its own")
        if self.problem_version is not None and self.problem is None:
            raise ValueError("'problem_version' goes with 'problem'; a 'reference' is its own version")
        if self.sweep and self.problem is None:
            raise ValueError("'sweep' goes with 'problem'; a 'reference' runs only its own cases")
        return self

    @model_validator(mode="after")
    def _has_code(self) -> Self:
        named = self.entry_point and EntryPoint.parse(self.entry_point).path
        if self.source is None and named is None:
            raise ValueError("send 'source', or else 'files' and an 'entry_point' that names one of them")
        if self.source is None and named not in self.files:
            raise ValueError(f"'entry_point' names {named}, which is not among the 'files'")
        place = self.source_path
        if place and any(f"{place}/".startswith(f"{p}/") or p.startswith(f"{place}/") for p in self.files):
            raise ValueError(f"'source' is saved as {place}, which is taken by one of the 'files'")
        return self

    @property
    def source_path(self) -> str | None:
        """The path that `source` has among the submission's files, or None if there is no `source`."""
        if self.source is None:
            return None
        named = self.entry_point and EntryPoint.parse(self.entry_point).path
        return named if named and named not in self.files else SUBMISSION_FILE


class Status(StrEnum):
    """The state of a submission or an evaluation."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        """Whether the status is `done` or `cancelled`, and so will not change again."""
        return self in (Status.DONE, Status.CANCELLED)


class Unranked(StrEnum):
    """Why the service keeps a submission off the leaderboards, whatever its result."""

    LATE = "late"
    """It was sent after its problem had closed."""
    OTHER_VERSION = "other_version"
    """It named an earlier version of its problem."""
    TRIAL = "trial"
    """A maintainer sent it to a draft, or to a problem that had not opened. Only maintainers see it."""

    def describe(self) -> str:
        """Returns the reason as a sentence."""
        return {
            Unranked.LATE: "It was sent after the problem had closed.",
            Unranked.OTHER_VERSION: "It asked for an earlier version of the problem.",
            Unranked.TRIAL: "It is a trial of an unreleased problem, which only maintainers see.",
        }[self]


class Submission(Model):
    """A stored submission, with its result once it has been judged."""

    id: str
    """The submission's id."""
    status: Status
    """Whether the submission is queued, running, done or cancelled."""
    problem: str | None
    """The problem's name. Null if the request sent a `reference`."""
    submitter: str
    """The submitter's name."""
    tags: list[str]
    """The request's tags. Empty for a caller who may see only the public fields."""
    metadata: dict[str, JsonValue] | None = None
    """The request's `metadata`. Null if it had none, and for a caller who may see only the public fields."""
    created_at: datetime
    """When the submission was sent."""
    finished_at: datetime | None
    """When the submission was judged or cancelled. Null until then."""
    result: Result | None
    """The verdict and measurements. Null until the status is `done`. A re-score can replace it."""
    queue_position: int | None = None
    """The position in the queue while the submission is queued, where 1 is next. Lists leave it out."""
    disqualified: str | None = None
    """The reason why a maintainer took the submission off the leaderboards. Null if none did."""
    unranked: Unranked | None = None
    """Why it cannot be ranked, if that follows from its problem's state when it was sent."""
    source: str | None = None
    """The request's `source`, if it has one. Present only with `request`."""
    code: str | None = None
    """The code that was judged, after extraction from a model's reply.

    Present only with `request`, and null if no code from `source` was judged.
    """
    request: dict[str, JsonValue] | None = None
    """The other fields of the request, such as its `files`.

    Present only if the source was asked for and the caller may see it.
    """

    def as_line(self) -> str:
        """Returns the submission as a line of JSON Lines.

        The line is ASCII, because some readers take other Unicode characters for line ends too.
        """
        return json.dumps(self.model_dump(mode="json")) + "\n"


class SubmissionPage(Model):
    """One page of a list of submissions."""

    items: list[Submission]
    """The submissions, the newest first."""
    next: int | None
    """The `cursor` of the next page, or null if this is the last."""


def describe_invalid(errors: Sequence[Mapping[str, Any]], fields: Iterable[str] | None = None) -> str:
    """Turns pydantic's validation errors into sentences that name each field and never repeat its value.

    `fields` are the names to suggest for an unknown field, by default those of `SubmissionRequest`.
    """
    sentences = []
    for error in errors[:5]:
        field = ".".join(str(part)[:80] for part in error["loc"])
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            hint = suggestion(field, fields or SubmissionRequest.model_fields)
            sentences.append(f"There is no field {field!r}.{hint}")
        elif not field and error["type"] in ("missing", "model_type", "model_attributes_type"):
            sentences.append("The body must be a JSON object.")
        else:
            sentences.append(f"{field or 'request'}: {message}.")
    return " ".join(sentences)
