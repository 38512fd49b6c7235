"""Using torch to write the source files and the ninja file of an extension."""

from collections.abc import Callable
from pathlib import Path

from torch.utils import cpp_extension

from kerneljudge_sandbox.adapters import torch_internals
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_sandbox.runtime.importing import write_files


def build_without_loading(build: BuildExtension, folder: Path, compile_files: Callable[..., object]) -> None:
    """Run `load` or `load_inline` in `folder`, with `compile_files` in place of torch's call of ninja.

    The library is not loaded, since that would run its code.
    """
    write_files(folder, build.files)
    arguments = build.arguments
    for name in arguments.keys() & {"sources", "extra_include_paths"}:
        arguments[name] = [str(folder / path) for path in arguments[name] or []]
    with torch_internals.building_without_loading(compile_files):
        load = cpp_extension.load if build.sources else cpp_extension.load_inline
        load(**arguments, build_directory=str(folder))
