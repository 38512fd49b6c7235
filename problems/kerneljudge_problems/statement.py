"""A problem's statement, ready for a prompt."""

from kerneljudge.results import Parameters
from kerneljudge_problems.format import Problem
from kerneljudge_problems.reading import ProblemFile

_RULES = (
    "You may use Triton, CUDA or C++ through `torch.utils.cpp_extension.load_inline`, and PyTorch. "
    "Leave the inputs unchanged, and return plain tensors of the reference's shape and dtype. "
    "Every call gets new random inputs, and every output is checked."
)


def write_statement(name: str, problem: ProblemFile) -> str:
    declaration = problem.declaration
    parts = [
        f"# {name}",
        problem.description,
        f"## Task\n\n{_task(declaration)} {_RULES}",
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


def _cases(title: str, cases: list[Parameters]) -> str:
    lines = [f"- {describe_case(case)}" for case in cases if case]
    return "\n".join([f"## {title}\n", *lines]) if lines else ""


def _tolerance(declaration: Problem) -> str:
    rule = "Each element must be within atol + rtol * |expected|, with"
    if declaration.tolerance is not None:
        return f"{rule} rtol = {declaration.tolerance.rtol:g} and atol = {declaration.tolerance.atol:g}."
    return f"{rule} rtol = 1e-4 (1e-2 for half types) and atol = rtol * the expected output's RMS."
