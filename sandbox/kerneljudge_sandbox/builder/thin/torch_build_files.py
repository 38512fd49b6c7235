"""Having torch write the files and commands of a `load_inline` call, for us to compile."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from torch.utils import cpp_extension


def build_unloaded(arguments: Mapping[str, Any], folder: Path, compile_files: Callable[..., object]) -> None:
    """`compile_files` stands in for torch's call of ninja. Loading the library would run its code."""
    with (
        mock.patch.object(cpp_extension, "_import_module_from_library"),
        mock.patch.object(cpp_extension, "_run_ninja_build", compile_files),
    ):
        cpp_extension.load_inline(**arguments, build_directory=str(folder))
