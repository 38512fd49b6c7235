"""What is known of the installed torch's headers. It is gathered once, with the support library."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

CXX = Path(__file__).with_name("cxx")
LIBRARY_FILE = "libkerneljudge_support.so"
SYMBOLS_FILE = "symbols.txt"

# In the order in which they are read: a declaration belongs to the first layer that brings it.
LAYER_HEADERS = {
    "aten": "ATen/ATen.h",
    "types": "torch/types.h",
    "all": "torch/all.h",
    "python": "torch/extension.h",
    "check": "c10/cuda/CUDAException.h",
    "stream": "c10/cuda/CUDAStream.h",
    "guard": "c10/cuda/CUDAGuard.h",
    "libraries": "ATen/cuda/Exceptions.h",
    "context": "ATen/cuda/CUDAContext.h",
}
CUDA_LAYERS = ("check", "stream", "guard", "libraries", "context")
SERVED = {
    "ATen/ATen.h": {"aten"},
    "torch/types.h": {"aten", "types"},
    "torch/all.h": {"aten", "types", "all"},
    "torch/extension.h": {"aten", "types", "all", "python"},
    "torch/torch.h": {"aten", "types", "all", "python"},
    "c10/cuda/CUDAException.h": {"check"},
    "c10/cuda/CUDAStream.h": {"check", "stream"},
    "c10/cuda/CUDAGuard.h": {"check", "stream", "guard"},
    "ATen/cuda/Exceptions.h": {"check", "libraries"},
    "ATen/cuda/CUDAContext.h": {"check", "stream", "libraries", "context"},
}

Kind = Literal["early", "late", "member", "macro"]
"""Types and constants come before the facade's classes, and functions after them."""


class Declaration(NamedTuple):
    scope: str
    name: str
    """Empty for constructors and operators, which are used without being named."""
    kind: Kind
    layer: str
    text: str


@dataclass
class Index:
    """For one of the two files of an extension, since nvcc reads more headers than the C++ compiler."""

    template: str = ""
    """The handwritten part of every facade. A confined process may be unable to read this package."""
    declarations: list[Declaration] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """Functions that a call could find by its arguments, and that the facade cannot declare in full."""
    other_macros: list[str] = field(default_factory=list)
    """Those of Python and the system that come with the real headers only."""
    files: dict[str, str] = field(default_factory=dict)
    """The layer of each header, by its name in an `#include`."""
    words: dict[str, str] = field(default_factory=dict)
    """Every word in the real headers, under `base` or `cuda`, joined by spaces."""
    global_names: str = ""
    facade_words: str = ""
    """Those of the headers that a facade includes."""
    include_folders: list[str] = field(default_factory=list)
    """Those of torch and Python."""
    layers: list[str] = field(default_factory=list)
    least_standard: int = 17

    def has_word(self, word: str, *, with_cuda: bool = True) -> bool:
        return f" {word} " in self.words["base"] or (with_cuda and f" {word} " in self.words["cuda"])

    def is_global(self, word: str) -> bool:
        return f" {word} " in self.global_names

    def is_only_in_real_headers(self, word: str) -> bool:
        return self.is_global(word) and f" {word} " not in self.facade_words

    def save(self, folder: Path, compiled_file: str) -> None:
        (folder / f"{compiled_file}.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path, compiled_file: str) -> Self:
        fields = json.loads((folder / f"{compiled_file}.json").read_text())
        return cls(**fields | {"declarations": [Declaration(*row) for row in fields["declarations"]]})
