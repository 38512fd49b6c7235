"""Reading a Solution's JSON, and turning it into the fields of a request."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge_problems.formats.sol.schema import Benchmark, parse_json, validate

_CPP_LANGUAGES = {"cuda_cpp", "cutlass", "cudnn", "cublas"}


def _check_languages(languages: list[str]) -> list[str]:
    if len({language in _CPP_LANGUAGES for language in languages}) > 1:
        raise ValueError("SOL-ExecBench refuses a Solution that names both C++ and Python languages")
    return languages


class _Source(Model):
    path: str
    content: str = ""


class _CompileOptions(Model):
    """SOL-ExecBench's flags. These defaults hold only where the object is present."""

    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = ["-lcuda"]


class _Spec(Model):
    languages: Annotated[list[str], AfterValidator(_check_languages)] = []
    language: str | None = None
    """flashinfer-bench's field. SOL-ExecBench has `languages`."""
    entry_point: str
    destination_passing_style: bool = True
    compile_options: _CompileOptions | None = None


class Solution(Model):
    """The fields of a Solution that judging uses."""

    name: str = Field(min_length=1)
    definition: str
    spec: _Spec
    sources: list[_Source] = Field(min_length=1)

    @property
    def benchmark(self) -> Benchmark:
        """The benchmark in whose form it is written."""
        return "sol" if self.spec.language is None else "flashinfer"

    def request_fields(self, folder: Path) -> dict[str, Any]:
        """Returns the request's fields. A source with no content is read from `folder`."""
        spec = self.spec
        files = {source.path: source.content or _read_beside(folder, source.path) for source in self.sources}
        if len(files) < len(self.sources):
            raise KernelJudgeError(f"The solution {self.name} has two sources with one path.")
        options = spec.compile_options and spec.compile_options.model_dump()
        if self.benchmark == "flashinfer" and any("cublas_v2.h" in text for text in files.values()):
            options = {"ld_flags": ["-lcublas"]}  # flashinfer-bench always links it.
        return {
            "files": files,
            "entry_point": spec.entry_point if "::" in spec.entry_point else f"{spec.entry_point}::run",
            "destination_passing": spec.destination_passing_style,
            **({"compile_options": options} if options else {}),
        }


def looks_like_solution(value: object) -> bool:
    """Returns whether a JSON value is meant as a Solution, be it valid or not."""
    return isinstance(value, dict) and "spec" in value and "sources" in value


def read_solution(file: Path) -> Solution:
    return validate(Solution, parse_json(read_source(file), file), file)


def _read_beside(folder: Path, path: str) -> str:
    if not (file := (folder / path).resolve()).is_relative_to(folder.resolve()) or not file.is_file():
        raise KernelJudgeError(f"The source {path!r} has no content, and is not a file inside {folder}.")
    return read_source(file)
