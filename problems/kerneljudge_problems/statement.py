"""Writing a problem's statement: the Markdown text that describes the task, ready to use in a prompt."""

import ast
import re
from collections.abc import Sequence

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.cases import Parameters
from kerneljudge_problems.declaration import Problem, Tolerance
from kerneljudge_problems.parser import CHECKER, ProblemFile, parse
from kerneljudge_problems.small_sizes import CannotShrink, shrink

_GENERAL_RULES = (
    "You may use Triton, CUDA or C++ through `torch.utils.cpp_extension.load_inline`, and PyTorch. "
    "A kernel that you wrote must run in every call and affect the result; those of libraries and "
    "`torch.compile` do not count. Change an input only if the reference does, and then in the same way. "
    "Return plain tensors of the reference's shape and dtype. Write every element, and stay within bounds. "
    "Every call gets new random inputs, which may have other signs and scales, and every output is checked."
)
_DEFAULT_TOLERANCE = (
    "An element's tolerance is {share} * (|expected| + the RMS of its row). No error may exceed {worst}. "
    "The errors' RMS must be under half of it, and they must have no bias. Integers must be equal."
)
_BACKWARD_RULE = (
    "The backward pass is checked and timed too: autograd is given random gradients of the outputs, and must "
    "find those of the parameters and of the inputs that require one. So put your kernels in a "
    "`torch.autograd.Function`. The kernel of your own must be in its `backward`. The time is that of both "
    "passes."
)
_WORKLOAD_RULE = (
    "A floating output also passes if it meets the tolerance of its workload, which is given with each case, "
    "and no element is more than 4 times as far off as both tolerances together allow. That atol counts only "
    "up to a quarter of the output's RMS."
)
_BASELINES = {
    "eager": "the reference in eager PyTorch",
    "tf32": "the reference with TF32 allowed",
    "compile": "the reference under `torch.compile`",
    None: "the call that the first function in `BASELINES` returns",
}
_ARCHITECTURES = {
    "Turing, sm_75": ("T4",),
    "Ampere, sm_80": ("A100", "A30"),
    "Ampere, sm_86": ("A10", "A10G", "A40", "A6000", "RTX 3090"),
    "Ada, sm_89": ("L4", "L40", "L40S", "RTX 4090"),
    "Hopper, sm_90": ("H100", "H200", "GH200", "H800", "H20"),
    "Blackwell, sm_100": ("B200", "GB200"),
}


def write_statement(name: str, problem: ProblemFile, hardware: Sequence[str] = ()) -> str:
    """Returns a problem's statement, which says that a submission runs on one of `hardware`."""
    declaration = problem.declaration
    judging = [_describe_tolerance(problem), declaration.scoring.describe(), _describe_baseline(problem)]
    parts = [
        f"# {name}",
        problem.description,
        "## Task\n\n" + " ".join([_describe_task(declaration), _GENERAL_RULES, *_extra_rules(declaration)]),
        f"## Signature\n\n```python\n{signature_of(problem)}\n```",
        f"## Reference\n\n```python\n{problem.code}\n```",
        *_module_sections(problem),
        _cases_section("Cases", declaration.cases, declaration),
        _cases_section("Cases that are not timed", declaration.untimed_cases, declaration),
        _cases_section("Cases without a GPU", declaration.cpu_cases, declaration),
        _small_sizes_section(name, problem) if "cpu" in hardware or not hardware else "",
        "## Judging\n\n" + " ".join(judging),
        f"## Hardware\n\n{_describe_hardware(hardware)}",
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def signature_of(problem: ProblemFile) -> str:
    """Returns the function or class that a submission must define, as Python without bodies."""
    declaration = problem.declaration
    definitions = (n for n in parse(problem.source).body if isinstance(n, ast.FunctionDef | ast.ClassDef))
    entry = {node.name: node for node in definitions}[declaration.entry]
    if isinstance(entry, ast.FunctionDef):
        return _function_stub(entry)
    methods = (n for n in entry.body if isinstance(n, ast.FunctionDef) and n.name in ("__init__", "forward"))
    lines = [f"    {_function_stub(method)}" for method in methods] or ["    ..."]
    return "\n".join([f"class {declaration.submission_entries[0]}(torch.nn.Module):", *lines])


def describe_case(parameters: Parameters) -> str:
    """Returns a case's parameters as text, such as "M=512, N=4096"."""
    return ", ".join(f"{key}={value}" for key, value in parameters.items())


def _function_stub(function: ast.FunctionDef) -> str:
    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    return f"def {function.name}({ast.unparse(function.args)}){returns}: ..."


def _describe_hardware(names: Sequence[str]) -> str:
    """Returns the sentence that names the hardware, with each GPU's architecture where it is known."""

    def describe(name: str) -> str:
        if name == "cpu":
            return "a CPU, where C++ is compiled, Triton is interpreted and CUDA cannot run"
        kinds = (
            kind for kind, cards in _ARCHITECTURES.items() if any(find_hardware(c, [name]) for c in cards)
        )
        return f"one {name}" + next((f" ({kind})" for kind in kinds), "")

    return f"It runs on {' or '.join(map(describe, names)) or 'one NVIDIA GPU'}."


def _describe_task(declaration: Problem) -> str:
    if declaration.is_module:
        return (
            f"Write one Python file that defines `{declaration.entry}New`, a faster `{declaration.entry}` "
            "with the same constructor and `forward`. Both are constructed from the same seed, so create "
            "parameters in the same order. Those that start as constants get other values."
        )
    return f"Write one Python file that defines a faster `{declaration.entry}` with the same signature."


def _extra_rules(declaration: Problem) -> list[str]:
    """Returns a sentence for each rule that this problem adds to the general ones."""
    rules = [_BACKWARD_RULE] if declaration.backward else []
    if positions := ", ".join(map(str, declaration.output_arguments)):
        rules.append(f"The arguments at these positions, from 0, are outputs to write: {positions}.")
    if positions := ", ".join(map(str, declaration.writable_arguments)):
        rules.append(f"But you may overwrite the tensors of the arguments at these positions: {positions}.")
    if names := ", ".join(f"`{name}`" for name in declaration.modules):
        rules.append(f"These modules can be imported: {names}.")
    if declaration.min_own_share:
        rules.append(f"Your own kernels must take at least {declaration.min_own_share:.0%} of the time.")
    if labels := "; ".join(dict.fromkeys(case.label for case in declaration.hidden_cases)):
        rules.append(f"Hidden cases are checked too: {labels}.")
    return rules


def _describe_baseline(problem: ProblemFile) -> str:
    return f"The baseline is {_BASELINES[problem.standard_baseline]}."


def _module_sections(problem: ProblemFile) -> list[str]:
    """Returns a section for each of the problem's modules that its own code imports."""
    return [
        f"## Module `{name}`\n\n```python\n{text.strip()}\n```"
        for name, text in problem.declaration.modules.items()
        if re.search(rf"^(?:from|import) {name}\b", problem.code, re.MULTILINE)
    ]


def _cases_section(title: str, cases: list[Parameters], declaration: Problem) -> str:
    """Returns a section that lists the cases, or "" if none has parameters."""

    def line(case: Parameters) -> str:
        if (given := declaration.workload_tolerance(case)) is None:
            return f"- {describe_case(case)}"
        tolerance = (
            f"rtol {given.rtol:g} and atol {given.atol:g} for {100 * given.matched_share:g}% of the elements"
        )
        return f"- {describe_case(case)} ({tolerance})"

    lines = [line(case) for case in cases if case]
    return "\n".join([f"## {title}\n", *lines]) if lines else ""


def _small_sizes_section(name: str, problem: ProblemFile) -> str:
    """Returns a section with a large KernelBench problem's sizes on a CPU, or "" for any other problem."""
    try:
        small = shrink(name, problem)
    except CannotShrink:
        return ""
    sizes = small and describe_case(small.sizes)
    return f"## Sizes without a GPU\n\nA CPU worker uses smaller sizes: {sizes}." if sizes else ""


def _describe_tolerance(problem: ProblemFile) -> str:
    if problem.has_checker:
        return f"`{CHECKER}` decides whether the outputs are right."
    declared, allow_tf32 = problem.declaration.tolerance, problem.declaration.allow_tf32
    default = _DEFAULT_TOLERANCE.format(
        share="1e-2" if allow_tf32 else "1e-4 (1e-2 for half types)",
        worst="4 times that" if allow_tf32 else "that (4 times that for half types)",
    )
    if isinstance(declared, list):
        fixed = [_describe_fixed(f"of output {n} ", given) for n, given in enumerate(declared) if given]
        rule = " ".join([*fixed, f"For any other output: {default}"])
    else:
        rule = _describe_fixed("", declared) if declared else default
    if problem.declaration.workload_tolerances:
        rule = f"{rule} {_WORKLOAD_RULE}"
    return f"{rule} Where rounding can change the reference's answer, as at a tie, any such answer will do."


def _describe_fixed(which: str, tolerance: Tolerance) -> str:
    return (
        f"Each element {which}must be within atol + rtol * |expected|, "
        f"with rtol = {tolerance.rtol:g} and atol = {tolerance.atol:g}."
    )
