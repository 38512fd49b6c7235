"""Loading a submission: extracting its code, importing it and finding its entry point."""

from typing import Any

import torch

from kerneljudge_sandbox.candidate.backends.load_inline import LoadInlineHooks
from kerneljudge_sandbox.candidate.backends.ownership import PROBLEM_MODULE
from kerneljudge_sandbox.candidate.frontier_cs import SOLVED_FILE, is_solution, solve
from kerneljudge_sandbox.ipc.candidate_messages import CodeExtracted, ExtractCode, LoadSubmission
from kerneljudge_sandbox.runtime.calls import SubmissionFault
from kerneljudge_sandbox.runtime.extraction.code import NoCode, extract_code, normalise_text
from kerneljudge_sandbox.runtime.global_names import bound_names, undefined_names
from kerneljudge_sandbox.runtime.importing import import_modules, import_source
from kerneljudge_sandbox.runtime.tracebacks import SUBMISSION_FILE, describe_exception


def extract(instruction: ExtractCode) -> CodeExtracted:
    try:
        code = extract_code(instruction.source, instruction.entries)
    except NoCode as error:
        raise SubmissionFault("invalid_submission", str(error)) from error
    return CodeExtracted(code=code, is_whole=code == normalise_text(instruction.source))


def load_entry(instruction: LoadSubmission, load_inline: LoadInlineHooks) -> Any:
    """Import the submission, and return the class or function that is to be judged."""
    torch.set_default_dtype(getattr(torch, instruction.default_dtype))
    source = instruction.code
    _check_syntax(source, SUBMISSION_FILE)
    import_modules(instruction.modules)
    borrowed = _from_problem(undefined_names(source), instruction.problem_code)
    load_inline.begin_submission(source)
    module = import_source(source, SUBMISSION_FILE, borrowed)
    subject = "The submission"
    if instruction.spec and is_solution(module):
        source, subject = solve(module, instruction.spec), "The code from Solution.solve"
        _check_syntax(source, SOLVED_FILE)
        load_inline.begin_submission(source)
        module = import_source(source, SOLVED_FILE)
    for name in instruction.entries:
        if callable(entry := getattr(module, name, None)) and entry is not borrowed.get(name):
            return entry
    raise SubmissionFault(
        "invalid_submission", f"{subject} does not define {' or '.join(instruction.entries)}."
    )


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
    problem = vars(import_source(problem_code, f"{PROBLEM_MODULE}.py"))
    return {name: problem[name] for name in names if name in problem and not name.startswith("__")}
