"""The header index: the facts about the installed torch's headers from which facades are generated.

It is made once, together with the support library. A layer is one of torch's main headers, with everything
that it adds to the layers before it.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

CXX = Path(__file__).with_name("cxx")
LIBRARY_FILE = "libkerneljudge_support.so"
SYMBOLS_FILE = "symbols.txt"

# In reading order: a declaration belongs to the first layer that includes it.
LAYER_HEADERS = {
    "aten": "ATen/ATen.h",
    "types": "torch/types.h",
    "all": "torch/all.h",
    "python": "torch/extension.h",
    "check": "c10/cuda/CUDAException.h",
    "stream": "c10/cuda/CUDAStream.h",
    "guard": "c10/cuda/CUDAGuard.h",
    "empty": "ATen/cuda/EmptyTensor.h",
    "libraries": "ATen/cuda/Exceptions.h",
    "context": "ATen/cuda/CUDAContext.h",
}
CUDA_LAYERS = ("check", "stream", "guard", "empty", "libraries", "context")
SUPPORTED_HEADERS = {
    "ATen/ATen.h": {"aten"},
    "torch/types.h": {"aten", "types"},
    "torch/all.h": {"aten", "types", "all"},
    "torch/extension.h": {"aten", "types", "all", "python"},
    "torch/torch.h": {"aten", "types", "all", "python"},
    "c10/cuda/CUDAException.h": {"check"},
    "c10/cuda/CUDAStream.h": {"check", "stream"},
    "c10/cuda/CUDAGuard.h": {"check", "stream", "guard"},
    "ATen/cuda/EmptyTensor.h": {"empty"},
    "ATen/cuda/Exceptions.h": {"check", "libraries"},
    "ATen/cuda/CUDAContext.h": {"check", "stream", "libraries", "context"},
}
"""The headers that the facade can replace, each with the layers that it includes."""

DeclarationKind = Literal["early", "late", "member", "macro"]
"""Where a declaration goes.

Types and constants are `early`, before the facade's classes, and functions are `late`, after them.
"""


class Declaration(NamedTuple):
    """One declaration or macro from torch's headers."""

    scope: str
    name: str
    """Its name. Empty for constructors and operators, which are used without being named."""
    kind: DeclarationKind
    layer: str
    text: str


@dataclass
class HeaderIndex:
    """The index for one of the two compilers, which goes by the suffix of its files, `cpp` or `cu`.

    Each has its own, because nvcc reads more headers than the C++ compiler.
    """

    template: str = ""
    """The handwritten part of every facade.

    It is stored here because a confined process may be unable to read this package.
    """
    declarations: list[Declaration] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """Functions that argument-dependent lookup could find, and that the facade cannot declare in full."""
    other_macros: list[str] = field(default_factory=list)
    """The macros of Python and the system that only the real headers define."""
    files: dict[str, str] = field(default_factory=dict)
    """The layer of each header, by its name in an `#include`."""
    words: dict[str, str] = field(default_factory=dict)
    """Every word in the real headers, under `base` or `cuda`, joined by spaces."""
    global_names: str = ""
    """The names that the real headers declare at global scope, joined by spaces."""
    facade_words: str = ""
    """Every word in the headers that a facade includes, joined by spaces."""
    include_folders: list[str] = field(default_factory=list)
    """The folders of torch's and Python's headers."""
    layers: list[str] = field(default_factory=list)
    """The layers that can be read on this host."""
    min_standard: int = 17
    """The oldest C++ standard that torch's headers accept."""

    def has_word(self, word: str, *, with_cuda: bool = True) -> bool:
        """Whether the word occurs anywhere in the real headers."""
        return f" {word} " in self.words["base"] or (with_cuda and f" {word} " in self.words["cuda"])

    def is_global(self, word: str) -> bool:
        return f" {word} " in self.global_names

    def is_only_in_real_headers(self, word: str) -> bool:
        return self.is_global(word) and f" {word} " not in self.facade_words

    def save(self, folder: Path, suffix: str) -> None:
        (folder / f"{suffix}.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path, suffix: str) -> Self:
        fields = json.loads((folder / f"{suffix}.json").read_text())
        return cls(**fields | {"declarations": [Declaration(*row) for row in fields["declarations"]]})
