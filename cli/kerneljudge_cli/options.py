"""The options that several commands share, and the settings and clients that are made from them."""

import importlib.util
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from kerneljudge._client.sync import Client
from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import ClientSettings, Settings

INSTALL_WORKER = "In a clone of kerneljudge, run: pip install '.[worker]'"
_WORKER_MODULES = ("torch", "triton", "numpy", "cuda", "pynvml", "psutil", "py_landlock", "pyseccomp")


class DeviceChoice(StrEnum):
    """The values of `--device`."""

    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


class ModeChoice(StrEnum):
    """The values of `--mode`."""

    SCORE = "score"
    VERIFY = "verify"


class PrecisionChoice(StrEnum):
    """The values of `--precision`."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


MODE_HELP = "score checks the outputs and times the kernel. verify only checks the outputs."

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Url = Annotated[
    str | None, typer.Option("--url", help="The service's address. Overrides KERNELJUDGE_URL.", metavar="URL")
]
Device = Annotated[
    DeviceChoice | None,
    typer.Option(help="The device to judge on. By default, a GPU if there is one and otherwise the CPU."),
]
Precision = Annotated[
    PrecisionChoice | None,
    typer.Option(help="Cast the floating-point inputs, the reference and the submission to this type."),
]
Redis = Annotated[
    str | None,
    typer.Option(
        "--redis", help="The address of the Redis server. Overrides KERNELJUDGE_REDIS_URL.", metavar="URL"
    ),
]
Data = Annotated[
    Path | None,
    typer.Option(
        "--data",
        help="The folder for the database and imported problems. Default: ~/.local/share/kerneljudge.",
        metavar="DIR",
    ),
]
Problems = Annotated[
    Path | None,
    typer.Option(
        "--problems", help="A folder of your own problems, in addition to the bundled ones.", metavar="DIR"
    ),
]
Hardware = Annotated[
    str | None, typer.Option(help="Select hardware by words from a GPU's name, such as H100, or cpu.")
]
Submitter = Annotated[str | None, typer.Option(help="The name to show on the leaderboard.")]
Tags = Annotated[list[str] | None, typer.Option(help="A label to store with a submission. May be repeated.")]
Backward = Annotated[bool, typer.Option("--backward", help="Check and time the gradients too.")]
Cases = Annotated[
    list[int] | None,
    typer.Option(
        "--case", min=0, help="Run only this case or workload, from 0. May be repeated.", metavar="N"
    ),
]
Offset = Annotated[int, typer.Option(min=0, help="The number of entries to skip.")]

# Filters on stored submissions: the fields of a `Selection`.
ProblemFilter = Annotated[
    str | None, typer.Option("--problem", help="Only submissions to this problem.", metavar="NAME")
]
VersionFilter = Annotated[
    str | None, typer.Option("--version", help="Only results on this version of the problem.")
]
SubmitterFilter = Annotated[
    str | None, typer.Option("--submitter", help="Only submissions by this submitter.", metavar="NAME")
]
VerdictFilter = Annotated[
    str | None,
    typer.Option("--verdict", help="Only submissions with this verdict, such as accepted or wrong_answer."),
]
TagFilter = Annotated[str | None, typer.Option("--tag", help="Only submissions with this tag.")]
BatchFilter = Annotated[
    str | None, typer.Option("--batch", help="Only submissions in this batch.", metavar="ID")
]
Since = Annotated[
    str | None,
    typer.Option(help="Only submissions sent at or after this date or time (UTC).", metavar="DATE"),
]
Until = Annotated[
    str | None, typer.Option(help="Only submissions sent before this date or time (UTC).", metavar="DATE")
]


def load_settings(**given: Any) -> Settings:
    """Returns the settings from the environment, overridden by those of the options that are not None."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise KernelJudgeError(f"KERNELJUDGE_{str(first['loc'][0]).upper()}: {first['msg']}.") from error


def make_client(url: str | None, *, as_maintainer: bool = False) -> Client:
    """Returns a client. With `as_maintainer`, it sends KERNELJUDGE_MAINTAINER_TOKEN if that is set."""
    token = ClientSettings().maintainer_token if as_maintainer else None
    return Client(url, token.get_secret_value() if token else None)


def has_service_url(settings: Settings) -> bool:
    """Returns whether the user gave a service's address, with `--url` or KERNELJUDGE_URL."""
    return "url" in settings.model_fields_set


def missing_worker_modules() -> list[str]:
    """Returns the modules of the `worker` extra that are not installed, without importing any."""
    return [name for name in _WORKER_MODULES if importlib.util.find_spec(name) is None]


def require_worker() -> None:
    """Raises an error that says what is missing if this installation cannot judge kernels."""
    if sys.platform != "linux":
        raise KernelJudgeError("Judging needs Linux, for its sandbox. The client and the API run anywhere.")
    if missing := missing_worker_modules():
        raise KernelJudgeError(f"Judging needs the worker extra ({missing[0]} is missing). {INSTALL_WORKER}")
