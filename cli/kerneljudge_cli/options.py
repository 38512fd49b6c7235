"""Options that several commands share, and how they override the environment's settings."""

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
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


class PrecisionChoice(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Url = Annotated[str | None, typer.Option("--url", help="The service; also KERNELJUDGE_URL.", metavar="URL")]
Device = Annotated[DeviceChoice | None, typer.Option(help="By default a GPU if there is one, else the CPU.")]
Precision = Annotated[
    PrecisionChoice | None, typer.Option(help="Cast floating inputs and both modules to this.")
]
Redis = Annotated[str | None, typer.Option("--redis", help="Also KERNELJUDGE_REDIS_URL.", metavar="URL")]
Data = Annotated[
    Path | None, typer.Option("--data", help="Default: ~/.local/share/kerneljudge.", metavar="DIR")
]
Problems = Annotated[
    Path | None, typer.Option("--problems", help="A folder of more problems.", metavar="DIR")
]
Hardware = Annotated[str | None, typer.Option(help="Words of a GPU's name, such as H100, or cpu.")]

# The fields of a `Selection`.
OfProblem = Annotated[str | None, typer.Option("--problem", help="Only of this problem.", metavar="NAME")]
OfVersion = Annotated[str | None, typer.Option("--version", help="Only of this version of the problem.")]
OfSubmitter = Annotated[str | None, typer.Option("--submitter", metavar="NAME")]
OfVerdict = Annotated[str | None, typer.Option("--verdict", help="Such as accepted or wrong_answer.")]
OfTag = Annotated[str | None, typer.Option("--tag")]
OfBatch = Annotated[str | None, typer.Option("--batch", metavar="ID")]
Since = Annotated[str | None, typer.Option(help="Submitted at or after this, in UTC.", metavar="DATE")]
Until = Annotated[str | None, typer.Option(help="Submitted before this.", metavar="DATE")]


def load_settings(**given: Any) -> Settings:
    """An option that was not given leaves the environment's value, or the default, in force."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise KernelJudgeError(f"KERNELJUDGE_{str(first['loc'][0]).upper()}: {first['msg']}.") from error


def client_of(url: str | None, *, as_maintainer: bool = False) -> Client:
    token = ClientSettings().maintainer_token if as_maintainer else None
    return Client(url, token.get_secret_value() if token else None)


def names_a_service(settings: Settings) -> bool:
    return "url" in settings.model_fields_set


def missing_worker_modules() -> list[str]:
    return [name for name in _WORKER_MODULES if importlib.util.find_spec(name) is None]


def require_worker() -> None:
    if sys.platform != "linux":
        raise KernelJudgeError("Judging needs Linux, for its sandbox. The client and the API run anywhere.")
    if missing := missing_worker_modules():
        raise KernelJudgeError(f"Judging needs the worker extra ({missing[0]} is missing). {INSTALL_WORKER}")
