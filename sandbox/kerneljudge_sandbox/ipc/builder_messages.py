"""The messages between the worker and a builder, which the worker also relays to and from a candidate.

The candidate chooses a build's arguments, and they can make a compiler do anything that the sandbox allows.
So neither the request nor the builder's report is trusted.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge.models.results import Headers

MAX_REASON_CHARS = 200
FILES_FOLDER = "files"
"""The folder, inside a builder's own, in which a request's files lie."""
INLINE_FILES = ("main.cpp", "cuda.cu")
"""The files in which torch puts the texts of a `load_inline` call."""
_ONLY_INLINE = {
    "cpp_sources",
    "cuda_sources",
    "functions",
    "with_pytorch_error_handling",
    "no_implicit_headers",
}


def _check_inside(path: str) -> str:
    if not path.startswith(f"{FILES_FOLDER}/") or ".." in path.split("/") or "\0" in path:
        raise ValueError("is not inside the folder for files")
    return path


class BuildExtension(Model):
    """A candidate's request for an extension.

    It has the arguments of `load_inline`, or with `sources` those of `load`, that decide what is built.
    """

    kind: Literal["build_extension"] = "build_extension"
    name: str = Field(pattern=r"^[A-Za-z_]\w{0,150}$")
    sources: list[str] | None = None
    files: dict[Annotated[str, AfterValidator(_check_inside)], str] = {}
    """The text of the sources and headers that are not installed, by their paths in the builder's folder."""
    cpp_sources: str | list[str] = ""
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
        has_cuda_file = any(path.endswith(".cu") for path in self.sources or [])
        return bool(self.cuda_sources or self.with_cuda or has_cuda_file)

    @property
    def text(self) -> str:
        """All the code in the request, in a form that serves only for searching."""
        return f"{self.cpp_sources}{self.cuda_sources}{self.files}"

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments for torch's function."""
        unused = _ONLY_INLINE if self.sources else {"sources"}
        return self.model_dump(exclude={"kind", "files", *unused})

    @property
    def may_include_torch(self) -> bool:
        has_implicit_headers = not (self.sources or self.no_implicit_headers)
        return has_implicit_headers or "torch/" in self.text or "ATen/" in self.text


class BuildRequest(Model):
    """The only instruction that a builder gets."""

    build: BuildExtension
    support: Path | None
    """The support library's folder for a build with thin headers, or None for the real headers."""


class ExtensionBuilt(Model):
    """The result of a build. The library's descriptor comes with it, unless there is an error."""

    kind: Literal["extension_built"] = "extension_built"
    headers: Headers = "real"
    reason: str | None = Field(default=None, max_length=MAX_REASON_CHARS)
    """What the real headers were needed for."""
    error: str | None = None
    compiled: dict[str, str] = {}
    """With an error: the text of those of the `INLINE_FILES` that were compiled."""


BUILD_REQUEST = TypeAdapter(BuildRequest)
EXTENSION_BUILT = TypeAdapter(ExtensionBuilt)
