"""What a caller sends, and the record that it gets back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, StringConstraints, model_validator

from kerneljudge.errors import suggestion
from kerneljudge.models.base import Model
from kerneljudge.models.results import Baseline, GpuBaseline, Precision, Result

MAX_SOURCE_CHARS = 1_000_000
MAX_WAIT_S = 300


def _check_source(text: str) -> str:
    if not text.strip("\ufeff \t\r\n"):
        raise ValueError("is empty; send the text of a Python file")
    if "\0" in text:
        raise ValueError("contains a NUL character; send the text of a Python file")
    return text


def check_label(text: str) -> str:
    if not text.isprintable():
        raise ValueError("contains a control character")
    return text


Source = Annotated[str, StringConstraints(max_length=MAX_SOURCE_CHARS), AfterValidator(_check_source)]
Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(check_label)
]


class SubmissionRequest(Model):
    """A kernel, and either the name of a problem or the text of one."""

    model_config = ConfigDict(extra="forbid")

    source: Source
    """A Python file that defines `ModelNew` or the problem's function, or a model's reply with one."""
    problem: Label | None = None
    """The name of a problem."""
    reference: Source | None = None
    """The text of a KernelBench problem. Its results are not ranked."""
    entry: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w{0,99}$")
    """The class in `reference`, if it is not `Model`. The submission defines that name with `New` added."""
    mode: Literal["score", "verify"] = "score"
    """`verify` checks the outputs and takes no time."""
    checks: Literal["strict", "kernelbench"] = "strict"
    """`kernelbench` judges by that benchmark's rule alone. It is not ranked."""
    precision: Precision | None = None
    """Casts the floating inputs and both modules. If that changes a type of the problem's, it is unranked."""
    require_own_kernel: bool = True
    """Whether a kernel that the submission wrote must run in its calls. Without that it is not ranked."""
    min_own_share: float | None = Field(default=None, ge=0, le=1)
    """The least share of the time for its own kernels. Below the problem's own, it is not ranked."""
    allow_tf32: bool = False
    """Gives fp32 outputs the default tolerance of the half types. If the problem does not, it is unranked."""
    baseline: GpuBaseline | None = None
    """To be scored against in place of the problem's own. It is then not ranked."""
    baselines: list[Baseline] = Field(default=[], max_length=4)
    """More baselines to report the speed-up over."""
    sweep: bool = False
    """Runs the problem's whole range of sizes in place of its scored cases. It is not ranked."""
    submitter: Label = "anonymous"
    hardware: Label | None = None
    """Words of a GPU's name, such as `H100`, or `cpu`. By default any worker will do."""
    tags: list[Label] = Field(default=[], max_length=32)
    timeout_s: float = Field(default=120, gt=0, le=3600)
    """For all of the submission's running. Compiling has its own limit."""
    fresh: bool = False
    """Demands a new evaluation, never an earlier result for the same source."""
    compete: bool = True
    """False keeps it off the leaderboard, and so spares a would-be leader its second measurement."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, fields: object) -> object:
        """Data frames write null for a field that only some of their rows have."""
        if not isinstance(fields, dict):
            return fields
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {name: value for name, value in fields.items() if value is not None or name not in optional}

    @model_validator(mode="after")
    def _names_one_problem(self) -> Self:
        if (self.problem is None) == (self.reference is None):
            raise ValueError("send exactly one of 'problem' (a name) and 'reference' (a problem's text)")
        if self.entry is not None and self.reference is None:
            raise ValueError("'entry' goes with 'reference'; a named problem has its own")
        if self.sweep and self.problem is None:
            raise ValueError("'sweep' goes with 'problem'; a 'reference' has only one size")
        return self


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (Status.DONE, Status.CANCELLED)


class Submission(Model):
    id: str
    status: Status
    problem: str | None
    """Null if the request sent a `reference`."""
    submitter: str
    tags: list[str]
    """Empty for a caller who may see only the public fields."""
    created_at: datetime
    finished_at: datetime | None
    result: Result | None
    """Null until the status is `done`. A re-score can replace it."""
    queue_position: int | None = None
    """While it is queued: 1 if it is the next. Lists leave it out."""
    disqualified: str | None = None
    """The reason for which a maintainer took it off the leaderboards."""
    source: str | None = None
    """If it was asked for, and the caller may see it."""
    code: str | None = None
    """With `source`: the text that was judged, after extraction from a model's reply. Null if none was."""
    request: dict[str, JsonValue] | None = None
    """With `source`: the other fields of its request."""

    def as_line(self) -> str:
        """For JSON Lines. In ASCII, since some readers end a line at other characters too."""
        return json.dumps(self.model_dump(mode="json")) + "\n"


class SubmissionPage(Model):
    items: list[Submission]
    next: int | None
    """The `cursor` of the next page, or null if this is the last."""


def describe_invalid(faults: Sequence[Mapping[str, Any]], fields: Iterable[str] | None = None) -> str:
    """Pydantic's findings about a request, as sentences that name each field and never echo its value."""
    sentences = []
    for fault in faults[:5]:
        field = ".".join(str(part)[:80] for part in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            hint = suggestion(field, fields or SubmissionRequest.model_fields)
            sentences.append(f"There is no field {field!r}.{hint}")
        elif not field and fault["type"] in ("missing", "model_type", "model_attributes_type"):
            sentences.append("The body must be a JSON object.")
        else:
            sentences.append(f"{field or 'request'}: {message}.")
    return " ".join(sentences)
