"""A problem's statement, ready for a prompt."""

from kerneljudge.results import Parameters
from kerneljudge_problems.format import Problem
from kerneljudge_problems.reading import ProblemFile

_RULES = (
    "You may use Triton, CUDA or C++ through `torch.utils.cpp_extension.load_inline`, and PyTorch. "
    "A kernel that you wrote must run in every call; those of libraries and `torch.compile` do not count. "
    "Leave the inputs unchanged, and return plain tensors of the reference's shape and dtype. "
    "Every call gets new random inputs, some with other signs and scales, and every output is checked."
)


def write_statement(name: str, problem: ProblemFile) -> str:
    declaration = problem.declaration
    parts = [
        f"# {name}",
        problem.description,
        "## Task\n\n" + " ".join([_task(declaration), _RULES, *_own_rules(declaration)]),
        f"## Reference\n\n```python\n{problem.code}\n```",
        _cases("Cases", declaration.cases),
        _cases("Cases without a GPU", declaration.cpu_cases),
        f"## Judging\n\n{_tolerance(declaration)} {declaration.scoring.describe()}",
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def describe_case(parameters: Parameters) -> str:
    return ", ".join(f"{key}={value}" for key, value in parameters.items())


def _task(declaration: Problem) -> str:
    if declaration.is_module:
        return (
            "Write one Python file that defines `ModelNew`, a faster `Model` with the same constructor and "
            "`forward`. Both are constructed from the same seed, so create parameters in the same order."
        )
    return f"Write one Python file that defines a faster `{declaration.entry}` with the same signature."


def _own_rules(declaration: Problem) -> list[str]:
    rules = []
    if positions := ", ".join(map(str, declaration.output_arguments)):
        rules.append(f"The arguments at these positions, from 0, are outputs to write: {positions}.")
    if declaration.min_own_share:
        rules.append(f"Your own kernels must take at least {declaration.min_own_share:.0%} of the time.")
    if labels := "; ".join(dict.fromkeys(case.label for case in declaration.hidden_cases)):
        rules.append(f"Hidden cases are checked too: {labels}.")
    return rules


def _cases(title: str, cases: list[Parameters]) -> str:
    lines = [f"- {describe_case(case)}" for case in cases if case]
    return "\n".join([f"## {title}\n", *lines]) if lines else ""


def _tolerance(declaration: Problem) -> str:
    rule = "Each element must be within atol + rtol * |expected|, with"
    if declaration.tolerance is not None:
        return f"{rule} rtol = {declaration.tolerance.rtol:g} and atol = {declaration.tolerance.atol:g}."
    rtol = "1e-2" if declaration.allow_tf32 else "1e-4 (1e-2 for half types)"
    return f"{rule} rtol = {rtol} and atol = rtol * the expected output's RMS."
