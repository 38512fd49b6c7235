"""Reading a problem's file by parsing it. It is never run here, since it needs torch and may be untrusted."""

import ast
import hashlib
import threading
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel, ValidationError

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.results import GpuBaseline
from kerneljudge_problems.arithmetic import calculate
from kerneljudge_problems.declaration import (
    Between,
    HiddenCase,
    Points,
    Problem,
    Range,
    Speedup,
    Sweep,
    Tolerance,
    WorkloadTolerance,
)

_CONSTRUCTORS: dict[str, type[BaseModel]] = {
    c.__name__: c
    for c in (Problem, Tolerance, WorkloadTolerance, Speedup, Points, HiddenCase, Between, Sweep, Range)
}

CHECKER = "check_outputs"
"""The name of the function with which a problem can check outputs itself, in place of a tolerance."""
_PARSE_LOCK = threading.Lock()


class InvalidProblem(KernelJudgeError):
    """The error raised for a problem's file that does not follow the format."""


@dataclass(frozen=True)
class ProblemFile:
    """A problem's text, with what was parsed from it."""

    source: str
    declaration: Problem
    description: str = ""
    """The file's docstring."""
    code: str = ""
    """The file without its docstring and declaration, as the problem's statement shows it."""
    has_checker: bool = False
    """Whether the file defines the function that checks outputs in place of a tolerance."""
    has_baselines: bool = False
    """Whether the file defines baselines of its own, in `BASELINES`."""

    @cached_property
    def version(self) -> str:
        return version_of(self.source)

    @property
    def summary(self) -> str:
        """The first line of the description."""
        return self.description.partition("\n")[0]

    @property
    def standard_baseline(self) -> GpuBaseline | None:
        """The built-in baseline that the problem scores against, or None if it uses the first of its own."""
        return self.declaration.baseline or (None if self.has_baselines else "eager")


def version_of(source: str) -> str:
    """Returns a hash of a problem's text. Any edit changes it, and so starts new leaderboards."""
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def parse(source: str) -> ast.Module:
    """Parses Python under a lock, since Python 3.11 can raise SystemError when two threads parse at once."""
    with _PARSE_LOCK:
        return ast.parse(source)


def read_problem(source: str, name: str) -> ProblemFile:
    """Parses a problem's text, or raises `InvalidProblem`. `name` is used only in error messages."""
    try:
        tree = parse(source)
        assignment = _find_declaration(tree)
        declaration = Problem() if assignment is None else _evaluate(assignment.value)
    except SyntaxError as error:
        raise InvalidProblem(f"Problem {name}, line {error.lineno}: {error.msg}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, (error.title, *first["loc"])))
        raise InvalidProblem(f"Problem {name}, {field}: {first['msg']}.") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise InvalidProblem(f"Problem {name} is not Python: {error}.") from error
    if not isinstance(declaration, Problem):
        raise InvalidProblem(f"Problem {name}: PROBLEM must be a Problem(...).")
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for required in (declaration.entry, "get_inputs"):
        if required not in defined:
            raise InvalidProblem(f"Problem {name} does not define {required}.")
    if declaration.backward and CHECKER in defined:
        raise InvalidProblem(f"Problem {name} declares backward, but its {CHECKER} cannot judge gradients.")
    description, code = ast.get_docstring(tree) or "", _statement_code(source, tree, assignment)
    has_baselines = _find_assignment(tree, "BASELINES") is not None
    return ProblemFile(source, declaration, description, code, CHECKER in defined, has_baselines)


def declares_problem(source: str) -> bool:
    """Returns whether the text has a `PROBLEM` declaration, which a plain KernelBench file does not."""
    try:
        return _find_declaration(parse(source)) is not None
    except (SyntaxError, ValueError):
        return False


def public_code(source: str) -> str:
    """Returns the code that a submission may take names from: the file without comments and declaration."""
    tree = parse(source)
    if (declaration := _find_declaration(tree)) is not None:
        tree.body.remove(declaration)
    return ast.unparse(tree)


def _find_declaration(tree: ast.Module) -> ast.Assign | ast.AnnAssign | None:
    return _find_assignment(tree, "PROBLEM")


def _find_assignment(tree: ast.Module, name: str) -> ast.Assign | ast.AnnAssign | None:
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name() as target]) | ast.AnnAssign(target=ast.Name() as target) if (
                target.id == name
            ):
                return node
    return None


def _evaluate(node: ast.expr | None) -> object:
    """Returns the value of an expression of literals, arithmetic and calls of the declaration's classes."""
    if node is None:
        return None
    if isinstance(node, ast.List | ast.Tuple):
        return [_evaluate(item) for item in node.elts]
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {_evaluate(key): _evaluate(value) for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Call) and not node.args:
        constructor = _CONSTRUCTORS.get(ast.unparse(node.func).rpartition(".")[2])
        if constructor is not None:
            return constructor.model_validate({item.arg: _evaluate(item.value) for item in node.keywords})
    try:
        if isinstance(node, ast.BinOp):
            return calculate(node.op, _evaluate(node.left), _evaluate(node.right))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return calculate(ast.Mult(), -1, _evaluate(node.operand))
        return ast.literal_eval(node)
    except ArithmeticError as error:
        raise SyntaxError(str(error), (None, node.lineno, None, None)) from error
    except ValidationError:
        raise
    except (ValueError, TypeError) as error:
        classes = ", ".join(_CONSTRUCTORS)
        allowed = f"PROBLEM takes only literals, arithmetic on numbers, and {classes} with keyword arguments"
        raise SyntaxError(allowed, (None, node.lineno, None, None)) from error


def _statement_code(source: str, tree: ast.Module, declaration: ast.stmt | None) -> str:
    """Returns the source without its docstring, its declaration and its imports from this package."""
    left_out: list[ast.stmt] = [
        node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == __package__
    ]
    if declaration is not None:
        left_out.append(declaration)
    numbers = {
        number
        for node in [*left_out, *(tree.body[:1] if ast.get_docstring(tree) else [])]
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
    code = "\n".join(line for number, line in enumerate(source.split("\n"), 1) if number not in numbers)
    while "\n\n\n\n" in code:
        code = code.replace("\n\n\n\n", "\n\n\n")
    return code.strip()
