"""Finding a well-known GPU package that a submission cannot be imported without, and that this host lacks.

Only the text counts, and none of it has run, so a submission cannot choose this once it has seen itself fail.
Any other missing module may be one that a model has made up, and is the submission's fault.
"""

import ast
import importlib.util
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from kerneljudge_sandbox.candidate.used_backends import statements_of
from kerneljudge_sandbox.runtime.importing import top_level_modules

_COMPILERS = ("cuda.tile", "jax", "numba", "pycuda", "taichi", "warp")
_LIBRARIES = ("cudnn", "deep_gemm", "flash_attn", "flashinfer", "sgl_kernel", "vllm", "xformers")


def missing_package(files: Mapping[str, str], entry_path: str) -> str | None:
    """The name of such a package, if importing the entry's file would import it."""
    imported = {f"{name}." for name in _imported_with(entry_path, files)}
    own = {*top_level_modules(files), *(PurePosixPath(path).stem for path in files if path.endswith(".py"))}
    for package in (*_COMPILERS, *_LIBRARIES):
        is_imported = package not in own and any(name.startswith(f"{package}.") for name in imported)
        if is_imported and importlib.util.find_spec(package) is None:
            return package
    return None


def _imported_with(entry_path: str, files: Mapping[str, str]) -> set[str]:
    """The names that a file imports at its top level, and so on through the submission's other files."""
    unread = {path: text for path, text in files.items() if path.endswith(".py")}
    names: set[str] = set()
    waiting = [entry_path]
    while waiting:
        found = set(_top_level_imports(unread.pop(waiting.pop(), "")))
        parts = {part for name in found for part in name.split(".")}
        waiting += [path for path in unread if PurePosixPath(path.removesuffix("/__init__.py")).stem in parts]
        names |= found
    return names


def _top_level_imports(code: str) -> Iterator[str]:
    """The names that the code imports outside any block. A relative one begins with a dot."""
    for statement in statements_of(code):
        match statement:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield from (f"{'.' * level}{module or ''}.{alias.name}" for alias in names)
