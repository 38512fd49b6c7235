"""Finding the back ends that a submission uses, from its text alone.

None of it has run at that point, so it cannot choose to be `unsupported` once it has seen itself fail.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping

from kerneljudge_sandbox.adapters.backends.interface import Backend
from kerneljudge_sandbox.adapters.backends.registry import BACKENDS, CUTLASS
from kerneljudge_sandbox.runtime.importing import top_level_modules

_COMMENT = re.compile(r"(?m)^[ \t]*(?://|#(?![ \t]*include)).*")
_BRANCHES = (ast.If, ast.Try)


def used_backends(files: Mapping[str, str], among: Iterable[Backend] = BACKENDS) -> dict[str, bool]:
    """The name of each back end that the files use, and whether they require it.

    One that is imported only under `try` or `if` is not required, since there may be a way to do without it.
    """
    imports = [found for path, text in files.items() if path.endswith(".py") for found in _imports_in(text)]
    own_modules = top_level_modules(files)
    imports = [(name, is_sure) for name, is_sure in imports if name.partition(".")[0] not in own_modules]
    code = _COMMENT.sub("", "\n".join(files.values()))
    used = {}
    for backend in among:
        modules = tuple(f"{module}." for module in backend.imports)
        uses = [is_sure for name, is_sure in imports if f"{name}.".startswith(modules)]
        if backend.pattern and re.search(backend.pattern, code) and not _brings_headers_of(backend, files):
            uses.append(True)
        if uses:
            used[backend.name] = any(uses)
    return used


def _brings_headers_of(backend: Backend, files: Mapping[str, str]) -> bool:
    """Whether the submission brings the headers with it."""
    return backend is CUTLASS and any(re.search(r"(^|/)(cutlass|cute)/", path) for path in files)


def statements_of(code: str) -> list[ast.stmt]:
    """The statements at the top level of the code, or none if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _imports_in(code: str) -> Iterator[tuple[str, bool]]:
    """Each name that the code imports, and whether it does so outside any branch."""
    waiting: list[tuple[ast.AST, bool]] = [(statement, True) for statement in statements_of(code)]
    while waiting:
        node, is_sure = waiting.pop()
        match node:
            case ast.Import(names=names):
                yield from ((alias.name, is_sure) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=0):
                yield from ((f"{module}.{alias.name}", is_sure) for alias in names)
        inner = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
        waiting += ((child, is_sure and not isinstance(node, _BRANCHES)) for child in inner)
