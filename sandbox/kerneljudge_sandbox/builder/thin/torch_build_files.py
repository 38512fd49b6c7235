"""Using torch to write the source files and the ninja file of a `load_inline` call."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

from kerneljudge_sandbox.adapters import torch_internals


def build_without_loading(
    arguments: Mapping[str, Any], folder: Path, compile_files: Callable[..., object]
) -> None:
    """Run `load_inline` in `folder`, with `compile_files` in place of torch's call of ninja.

    The library is not loaded, since that would run its code.
    """
    with torch_internals.building_without_loading(compile_files):
        cpp_extension.load_inline(**arguments, build_directory=str(folder))
