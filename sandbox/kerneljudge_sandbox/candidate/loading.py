"""Loading a submission: writing its files, importing or building them, and finding its entry point."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from kerneljudge.models.files import SUBMISSION_FILE, EntryPoint
from kerneljudge_sandbox.candidate.compilation.compile_errors import ErrorLocator
from kerneljudge_sandbox.candidate.compilation.compiled_files import CompiledFiles
from kerneljudge_sandbox.candidate.frontier_cs import SOLVED_FILE, is_solution, solve
from kerneljudge_sandbox.ipc.candidate_messages import LoadSubmission
from kerneljudge_sandbox.runtime.calls import SubmissionFault
from kerneljudge_sandbox.runtime.global_names import bound_names, undefined_names
from kerneljudge_sandbox.runtime.importing import (
    PROBLEM_MODULE,
    import_modules,
    import_source,
    make_problem_importable,
    submission_folder,
    write_files,
)
from kerneljudge_sandbox.runtime.tracebacks import describe_exception

_USUAL_FUNCTIONS = ("forward", "run")


def load_entry(instruction: LoadSubmission, locator: ErrorLocator) -> Any:
    """Import the submission, and return the class or function that is to be judged."""
    torch.set_default_dtype(getattr(torch, instruction.default_dtype))
    files, entry = instruction.code.files, EntryPoint.parse(instruction.code.entry_point)
    if not entry.is_compiled:
        _check_syntax(files[entry.path], entry.path)
    import_modules(instruction.modules)
    make_problem_importable(instruction.problem_code)
    _enter_folder(files, entry, instruction.modules)
    locator.files = {entry.path: files[entry.path], **files}
    compiled = CompiledFiles(files, instruction.code.compile_options)
    compiled.install()
    found: Any
    if entry.is_compiled:
        usual = [*([] if instruction.is_module else instruction.entries), *_USUAL_FUNCTIONS]
        found = compiled.function(entry.path, [entry.name] if entry.name else usual)
    else:
        found = _import_entry(instruction, entry, locator)
    is_function = entry.is_compiled or (entry.name and not isinstance(found, type))
    return _as_module(found) if instruction.is_module and is_function else found


def _enter_folder(files: Mapping[str, str], entry: EntryPoint, problem_modules: Mapping[str, str]) -> None:
    """Write the submission's files to its folder, work there, and let it import them."""
    folder = submission_folder()
    write_files(folder, files)
    os.chdir(folder)
    if len(files) > 1:
        sys.path[:0] = dict.fromkeys(map(str, [(folder / entry.path).parent, folder]))
        for name in problem_modules.keys() & {path.removesuffix(".py") for path in files}:
            del sys.modules[name]


def _import_entry(instruction: LoadSubmission, entry: EntryPoint, locator: ErrorLocator) -> Any:
    source = instruction.code.files[entry.path]
    borrowed = _from_problem(undefined_names(source), instruction.problem_code)
    module = import_source(source, entry.path, _module_name(entry.path), borrowed)
    subject = "The submission" if entry.path == SUBMISSION_FILE else entry.path
    if instruction.spec and not entry.name and is_solution(module):
        source, subject = solve(module, instruction.spec), "The code from Solution.solve"
        _check_syntax(source, SOLVED_FILE)
        locator.files = {**locator.files, entry.path: source}
        module = import_source(source, SOLVED_FILE, _module_name(SOLVED_FILE))
    names = [entry.name] if entry.name else instruction.entries
    for name in names:
        if callable(found := getattr(module, name, None)) and found is not borrowed.get(name):
            return found
    raise SubmissionFault("invalid_submission", f"{subject} does not define {' or '.join(names)}.")


def _module_name(path: str) -> str:
    """The name under which a file is imported, unless that is taken, as it is for `triton.py`."""
    name = path.removesuffix(".py").replace("/", ".")
    return SUBMISSION_FILE.removesuffix(".py") if name.partition(".")[0] in sys.modules else name


def _as_module(function: Callable[..., object]) -> type[torch.nn.Module]:
    """A module without weights, which ignores its constructor's arguments and calls the function."""

    class ModelNew(torch.nn.Module):
        def __init__(self, *_args: object, **_kwargs: object) -> None:
            super().__init__()

        def forward(self, *inputs: object) -> object:
            return function(*inputs)

    return ModelNew


def _check_syntax(source: str, filename: str) -> None:
    try:
        compile(source, filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise SubmissionFault("compile_error", describe_exception(error, SUBMISSION_FILE)) from error


def _from_problem(names: set[str], problem_code: str) -> dict[str, object]:
    """The problem's values for those of the names that it defines.

    KernelBench runs a solution among its problem's globals, and some solutions rely on that.
    """
    if not names & bound_names(problem_code) and not (names and " import *" in problem_code):
        return {}
    problem = vars(importlib.import_module(PROBLEM_MODULE))
    return {name: problem[name] for name in names if name in problem and not name.startswith("__")}
