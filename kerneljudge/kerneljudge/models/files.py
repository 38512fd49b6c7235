"""The files of a submission: their limits, their paths, and the entry point that names one of them."""

import re
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field

from kerneljudge.models.base import Model

MAX_FILES = 100
MAX_FILES_CHARS = 1_000_000
MAX_PATH_CHARS = 200
SUBMISSION_FILE = "submission.py"
"""The name that a request's `source` has among its files."""
COMPILED_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
"""The suffixes of the files that are compiled, as opposed to imported or included."""

# These characters mean the same to a shell, to ninja and to a compiler, and no name looks like a flag.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")


class EntryPoint(NamedTuple):
    """The file that is judged, and the function or class in it."""

    path: str
    name: str | None
    """None if the request leaves it to the problem."""

    @classmethod
    def parse(cls, text: str) -> Self:
        path, _, name = text.partition("::")
        return cls(path, name or None)

    @property
    def is_compiled(self) -> bool:
        return self.path.endswith(COMPILED_SUFFIXES)


_Flags = Annotated[list[Annotated[str, Field(pattern=r"^[ -~]{1,500}$")]], Field(max_length=100)]


class CompileOptions(Model):
    """The flags with which a submission's C++ and CUDA files are built."""

    model_config = ConfigDict(extra="forbid")

    cflags: _Flags = ["-O3"]
    """The flags for the C++ compiler."""
    cuda_cflags: _Flags = ["-O3"]
    """The flags for nvcc."""
    ld_flags: _Flags = []
    """The flags for the linker, such as `-lcublas`."""


def _checked_path(path: str) -> str:
    """Returns the path without a leading `./`. Raises ValueError unless it stays inside the submission."""
    if len(path) > MAX_PATH_CHARS:
        raise ValueError(f"a path can have at most {MAX_PATH_CHARS} characters")
    path = path.removeprefix("./")
    if not all(map(_NAME.fullmatch, path.split("/"))):
        raise ValueError(
            f"{path!a} is not a path inside the submission, such as 'src/kernel.cu'; a name starts with a "
            "letter, a digit or '_', and may also have '.', '+' and '-'"
        )
    return path


def _checked_files(files: dict[str, str]) -> dict[str, str]:
    """Returns the files in the order of their paths, so that equal submissions have equal JSON."""
    if sum(map(len, files.values())) > MAX_FILES_CHARS:
        raise ValueError(f"together they can have at most {MAX_FILES_CHARS:,} characters")
    checked = {_checked_path(path): text for path, text in files.items()}
    if len(checked) < len(files):
        raise ValueError("two paths name the same file")
    for path, text in checked.items():
        if "\0" in text:
            raise ValueError(f"{path} contains a NUL character; only text files can be sent")
        if clash := checked.keys() & set(map(str, PurePosixPath(path).parents)):
            raise ValueError(f"{min(clash)} is both a file and a folder")
    return dict(sorted(checked.items()))


def _checked_entry_point(text: str) -> str:
    path, name = EntryPoint.parse(text)
    if not path.endswith((".py", *COMPILED_SUFFIXES)) or not re.fullmatch(r"[A-Za-z_]\w{0,99}", name or "_"):
        raise ValueError("must name a Python, C++ or CUDA file and a function, as 'kernel.cu::forward' does")
    return _checked_path(path) + (f"::{name}" if name else "")


Files = Annotated[dict[str, str], Field(max_length=MAX_FILES), AfterValidator(_checked_files)]
"""The text of each file, by its path inside the submission."""
EntryPointText = Annotated[str, AfterValidator(_checked_entry_point)]
"""A file's path, and optionally `::` and the name of a function or a class in it."""
