"""From a submission's text to its entry, in the candidate."""

from typing import Any

import torch

from kerneljudge_sandbox.candidate.backends.hooks import Compilers
from kerneljudge_sandbox.candidate.backends.ownership import PROBLEM_MODULE
from kerneljudge_sandbox.candidate.frontier_cs import SOLVED_FILE, is_solution, solve
from kerneljudge_sandbox.ipc.candidate_messages import CodeExtracted, ExtractCode, LoadSubmission
from kerneljudge_sandbox.runtime.calls import Refused
from kerneljudge_sandbox.runtime.extraction.code import NoCode, extract_code, plain_lines
from kerneljudge_sandbox.runtime.global_names import borrowed_names, bound_names
from kerneljudge_sandbox.runtime.importing import import_modules, import_source
from kerneljudge_sandbox.runtime.tracebacks import SUBMISSION_FILE, describe_exception


def extract(order: ExtractCode) -> CodeExtracted:
    try:
        code = extract_code(order.source, order.entries)
    except NoCode as error:
        raise Refused("invalid_submission", str(error)) from error
    return CodeExtracted(code=code, is_whole=code == plain_lines(order.source))


def load_entry(order: LoadSubmission, compilers: Compilers) -> Any:
    torch.set_default_dtype(getattr(torch, order.default_dtype))
    source = order.code
    _check_syntax(source, SUBMISSION_FILE)
    import_modules(order.modules)
    borrowed = _borrow(borrowed_names(source), order.problem_code)
    compilers.begin_submission(source)
    module = import_source(source, SUBMISSION_FILE, borrowed)
    subject = "The submission"
    if order.spec and is_solution(module):
        source, subject = solve(module, order.spec), "The code from Solution.solve"
        _check_syntax(source, SOLVED_FILE)
        compilers.begin_submission(source)
        module = import_source(source, SOLVED_FILE)
    for name in order.entries:
        if callable(entry := getattr(module, name, None)) and entry is not borrowed.get(name):
            return entry
    raise Refused("invalid_submission", f"{subject} does not define {' or '.join(order.entries)}.")


def _check_syntax(source: str, filename: str) -> None:
    try:
        compile(source, filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise Refused("compile_error", describe_exception(error, SUBMISSION_FILE)) from error


def _borrow(names: set[str], problem_code: str) -> dict[str, object]:
    """KernelBench runs a solution among its problem's globals, and some solutions count on that."""
    if not names & bound_names(problem_code) and not (names and " import *" in problem_code):
        return {}
    problem = vars(import_source(problem_code, f"{PROBLEM_MODULE}.py"))
    return {name: problem[name] for name in names if name in problem and not name.startswith("__")}
