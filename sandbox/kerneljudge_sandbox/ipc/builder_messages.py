"""The messages between the worker and a builder, which the worker also relays to and from a candidate.

The candidate chooses a build's arguments, and they can make a compiler do anything that the sandbox allows.
So neither the request nor the builder's report is trusted.
"""

from pathlib import Path
from typing import Literal

from pydantic import Field, TypeAdapter

from kerneljudge.models.base import Model
from kerneljudge.models.results import Headers

MAX_REASON_CHARS = 200


class BuildExtension(Model):
    """A candidate's request for an extension: the arguments of `load_inline` that decide what is built."""

    kind: Literal["build_extension"] = "build_extension"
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
    """With an error: the text of each file that its line numbers refer to."""


BUILD_REQUEST = TypeAdapter(BuildRequest)
EXTENSION_BUILT = TypeAdapter(ExtensionBuilt)
