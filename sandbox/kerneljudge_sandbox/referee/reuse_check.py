"""The test of whether a problem's code leaves nothing behind in a referee, which can then be used again.

Code that patches a library, sets a global flag or writes a file could change the next evaluation's expected
outputs. Such a problem gets a new referee each time, which costs only time, so the test errs on that side.
It reads only the text. Against code that is written to evade it, the defence is that a referee never serves
another text or another team.
"""

import ast
import re
import sys
from collections.abc import Collection

from kerneljudge_sandbox.adapters.torch_internals import operator_names
from kerneljudge_sandbox.ipc.reuse_messages import CheckReuse
from kerneljudge_sandbox.runtime.extraction.code import NoCode, extract_code

_LIBRARIES = frozenset(
    "__future__ base64 collections dataclasses einops enum functools itertools kerneljudge_problems math "
    "numpy random torch triton typing zlib".split()
)
_BUILT_INS = frozenset("compile delattr eval exec getattr globals locals open setattr vars".split())
_STANDARD_MODULES = frozenset(
    "builtins ctypes gc importlib inspect os pathlib subprocess sys threading".split()
)
# Private names, and those of functions that set a flag, register something for good, or use a file.
_STATEFUL_NAME = re.compile(
    r"_\w*|(?:set|use|enable|disable|register_module)_\w+|library|hub|utils|save\w*|tofile|from_?file|memmap"
)
_HARMLESS_NAMES = frozenset({"__init__", "__name__", "set_default_dtype"})  # The referee resets the last.


def leaves_no_state(problem: CheckReuse) -> bool:
    if not problem.modules.keys().isdisjoint({*sys.modules, *sys.stdlib_module_names}):
        return False
    try:
        texts = [extract_code(problem.source, [problem.entry]), *problem.modules.values()]
        nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
    except (NoCode, SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return not any(_may_leave_state(node, problem.modules) for node in nodes)


def _may_leave_state(node: ast.AST, own_modules: Collection[str]) -> bool:
    def is_known(module: str) -> bool:
        first, *rest = module.split(".")
        return (first in _LIBRARIES or first in own_modules) and not any(map(_is_stateful, rest))

    match node:
        case ast.Import(names=names):
            return not all(is_known(alias.name) for alias in names)
        case ast.ImportFrom(module=module, names=names):
            return not all(is_known(f"{module}.{alias.name}") for alias in names)
        case ast.Global():
            return True
        case ast.Name(id=name):
            return name in _BUILT_INS or (name.startswith("__") and name not in _HARMLESS_NAMES)
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            return name.startswith("__") and name not in _HARMLESS_NAMES
        case ast.Attribute(attr=name, ctx=context):
            return _is_stateful(name) or not (isinstance(context, ast.Load) or name == "data")
    return False


def _is_stateful(name: str) -> bool:
    is_suspect = name in _STANDARD_MODULES or _STATEFUL_NAME.fullmatch(name) is not None
    return is_suspect and name not in _HARMLESS_NAMES and f"aten::{name}" not in operator_names()
