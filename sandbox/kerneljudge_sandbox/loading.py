"""From a submission's text to its entry, in the candidate."""

from typing import Any

import torch

from kerneljudge_sandbox.authorship import PROBLEM_MODULE
from kerneljudge_sandbox.compilers import Compilers
from kerneljudge_sandbox.feedback import SUBMISSION_FILE, describe_exception
from kerneljudge_sandbox.importing import import_modules, import_source
from kerneljudge_sandbox.names import borrowed_names, bound_names
from kerneljudge_sandbox.outputs import Refused
from kerneljudge_sandbox.protocol import Extract, Extracted, Load
from kerneljudge_sandbox.replies.extraction import NoCode, extract_code, plain_lines
from kerneljudge_sandbox.solving import SOLVED_FILE, is_solution, solve


def extract(order: Extract) -> Extracted:
    try:
        code = extract_code(order.source, order.entries)
    except NoCode as error:
        raise Refused("invalid_submission", str(error)) from error
    return Extracted(code=code, is_whole=code == plain_lines(order.source))


def load_entry(order: Load, compilers: Compilers) -> Any:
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
