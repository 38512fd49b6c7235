"""Reading a problem's declaration without running its file, which needs torch and may be a stranger's."""

import ast
import hashlib
import threading
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel, ValidationError

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.results import GpuBaseline
from kerneljudge_problems.declaration import HiddenCase, Points, Problem, Range, Speedup, Sweep, Tolerance

_CONSTRUCTORS: dict[str, type[BaseModel]] = {
    c.__name__: c for c in (Problem, Tolerance, Speedup, Points, HiddenCase, Sweep, Range)
}

CHECKER = "check_outputs"
_PARSING = threading.Lock()


class InvalidProblem(KernelJudgeError):
    """A problem's file does not follow the format."""


@dataclass(frozen=True)
class ProblemFile:
    source: str
    declaration: Problem
    description: str = ""
    """The file's docstring."""
    code: str = ""
    """The file without its docstring and declaration, as a statement shows it."""
    has_checker: bool = False
    """Whether it defines the function that judges outputs in place of a tolerance."""
    has_baselines: bool = False

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:12]

    @property
    def standard_baseline(self) -> GpuBaseline | None:
        """The one that it scores against, unless that is the first of its own."""
        return self.declaration.baseline or (None if self.has_baselines else "eager")


def parse(source: str) -> ast.Module:
    """One at a time: Python 3.11 can fail with a SystemError when two threads parse."""
    with _PARSING:
        return ast.parse(source)


def read_problem(source: str, name: str) -> ProblemFile:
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
    except (ValueError, RecursionError) as error:
        raise InvalidProblem(f"Problem {name} is not Python: {error}.") from error
    if not isinstance(declaration, Problem):
        raise InvalidProblem(f"Problem {name}: PROBLEM must be a Problem(...).")
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for required in (declaration.entry, "get_inputs"):
        if required not in defined:
            raise InvalidProblem(f"Problem {name} does not define {required}.")
    description, code = ast.get_docstring(tree) or "", _code(source, tree, assignment)
    has_baselines = _find_assignment(tree, "BASELINES") is not None
    return ProblemFile(source, declaration, description, code, CHECKER in defined, has_baselines)


def declares_problem(source: str) -> bool:
    """Whether the text has a `PROBLEM` declaration, unlike a plain KernelBench file."""
    try:
        return _find_declaration(parse(source)) is not None
    except (SyntaxError, ValueError):
        return False


def public_code(source: str) -> str:
    """What a submission may borrow names from: the file without its comments and its declaration."""
    tree = parse(source)
    if (declaration := _find_declaration(tree)) is not None:
        tree.body.remove(declaration)
    return ast.unparse(tree)


def _find_declaration(tree: ast.Module) -> ast.Assign | ast.AnnAssign | None:
    return _find_assignment(tree, "PROBLEM")


def _find_assignment(tree: ast.Module, name: str) -> ast.Assign | ast.AnnAssign | None:
    for node in tree.body:
        match node:
            case ast.Assign(targets=[ast.Name() as to]) | ast.AnnAssign(target=ast.Name() as to) if (
                to.id == name
            ):
                return node
    return None


def _evaluate(node: ast.expr | None) -> object:
    if node is None:
        return None
    if isinstance(node, ast.List | ast.Tuple):
        return [_evaluate(item) for item in node.elts]
    if isinstance(node, ast.Call) and not node.args:
        constructor = _CONSTRUCTORS.get(ast.unparse(node.func).rpartition(".")[2])
        if constructor is not None:
            return constructor.model_validate({item.arg: _evaluate(item.value) for item in node.keywords})
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError) as error:
        allowed = f"PROBLEM takes only literals and {', '.join(_CONSTRUCTORS)} with keyword arguments"
        raise SyntaxError(allowed, (None, node.lineno, None, None)) from error


def _code(source: str, tree: ast.Module, declaration: ast.stmt | None) -> str:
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
