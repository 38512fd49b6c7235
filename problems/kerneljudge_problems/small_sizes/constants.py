"""Finding a KernelBench file's integer constants, and the input shapes and arguments that they decide."""

import ast
import contextlib
import symtable
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kerneljudge_problems.arithmetic import calculate

_INPUT_FUNCTIONS = ("get_inputs", "get_init_inputs")
_SHAPE_POSITIONS = dict.fromkeys(["rand", "randn", "zeros", "ones", "empty"], slice(None))
_SHAPE_POSITIONS |= {"randint": slice(-1, None), "full": slice(1)}
"""For each function of torch that makes a tensor, which of its arguments give the shape."""


@dataclass(eq=False)
class Constant:
    """An integer that is written out in a global assignment, such as the `4 * 1024` of `n = 4 * 1024`."""

    value: int
    """It may be changed. Shapes are then worked out with the new value."""


class Integer(NamedTuple):
    """The value of an integer expression, and the constants that it depends on."""

    value: int
    constants: frozenset[Constant] = frozenset()


_Value = Integer | list["_Value"] | None
"""What is known of an expression's value. None if it is neither an integer nor a sequence."""


class FileConstants:
    """The integer constants of one file. Its methods evaluate the file with their present values."""

    def __init__(self, tree: ast.Module, source: str) -> None:
        self._tree, self._source = tree, source
        self._assignments = [node for node in tree.body if isinstance(node, ast.Assign)]
        self._constants: dict[ast.expr, Constant] = {}
        for assignment in self._assignments:
            self._find_constants(assignment.value)

    def globals(self) -> dict[str, int | list[int]]:
        """Returns each global variable that is an integer, or a sequence of them."""
        found: dict[str, int | list[int]] = {}
        for name, value in self._assigned(self._assignments, {}).items():
            if integers := [integer.value for integer in _integers_in(value)]:
                found[name] = integers if isinstance(value, list) else integers[0]
        return found

    def named(self, word: str) -> set[Constant]:
        """Returns the constants of the global variables that have the word in their names."""
        return self._constants_of([name for name in self.globals() if word in name.lower()])

    def read_by_the_model(self) -> set[Constant]:
        """Returns the constants that any code but the input functions reads from global variables."""
        scopes = symtable.symtable(self._source, "problem", "exec").get_children()
        scopes = [scope for scope in scopes if scope.get_name() not in _INPUT_FUNCTIONS]
        names: list[str] = []
        for scope in scopes:
            scopes += scope.get_children()
            names += (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
        return self._constants_of(names)

    def input_shapes(self) -> list[list[Integer]]:
        """Returns the shape of each tensor that `get_inputs` makes, without dimensions that are unknown."""
        nodes, variables = self._function("get_inputs")
        shapes = []
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if positions := _SHAPE_POSITIONS.get(ast.unparse(call.func).removeprefix("torch.")):
                given = [keyword.value for keyword in call.keywords if keyword.arg == "size"]
                values = [self._evaluate(node, variables) for node in given or call.args[positions]]
                shapes.append(list(_integers_in(values)))
        return shapes

    def constructor_arguments(self) -> list[Integer]:
        """Returns the integers that `get_init_inputs` returns."""
        nodes, variables = self._function("get_init_inputs")
        returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
        return list(_integers_in([self._evaluate(node, variables) for node in returned]))

    def rewritten(self) -> str:
        """Returns the file with the constants' present values. It can be called only once."""
        constants = self._constants

        class Rewriter(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if isinstance(node, ast.expr) and node in constants:
                    return ast.Constant(constants[node].value)
                return self.generic_visit(node)

        return ast.unparse(Rewriter().visit(self._tree)) + "\n"

    def _find_constants(self, node: ast.expr) -> None:
        if isinstance(value := self._evaluate(node, {}), Integer):
            self._constants[node] = Constant(value.value)
        elif isinstance(node, ast.Tuple | ast.List):
            for item in node.elts:
                self._find_constants(item)
        elif isinstance(node, ast.BinOp) and isinstance(node.left, ast.Tuple | ast.List):
            self._find_constants(node.left)

    def _constants_of(self, names: list[str]) -> set[Constant]:
        variables = self._assigned(self._assignments, {})
        integers = _integers_in([variables.get(name) for name in names])
        return {constant for integer in integers for constant in integer.constants}

    def _function(self, name: str) -> tuple[list[ast.AST], dict[str, _Value]]:
        """Returns all nodes of a global function, and the variables that it can read."""
        functions = [n for n in self._tree.body if isinstance(n, ast.FunctionDef) and n.name == name]
        nodes = list(ast.walk(functions[-1])) if functions else []
        local = [node for node in nodes if isinstance(node, ast.Assign)]
        return nodes, self._assigned(local, self._assigned(self._assignments, {}))

    def _assigned(self, assignments: list[ast.Assign], variables: dict[str, _Value]) -> dict[str, _Value]:
        for assignment in assignments:
            value = self._evaluate(assignment.value, variables)
            for target in assignment.targets:
                _bind(target, value, variables)
        return variables

    def _evaluate(self, node: ast.expr, variables: dict[str, _Value]) -> _Value:
        if constant := self._constants.get(node):
            return Integer(constant.value, frozenset([constant]))
        match node:
            case ast.Constant(value=int(value)) if not isinstance(value, bool):
                return Integer(value)
            case ast.Name(id=name):
                return variables.get(name)
            case ast.Starred(value=inner):
                return self._evaluate(inner, variables)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return [self._evaluate(item, variables) for item in items]
            case ast.BinOp():
                return _apply(node.op, *(self._evaluate(side, variables) for side in (node.left, node.right)))
        return None


def _apply(operation: ast.operator, left: _Value, right: _Value) -> _Value:
    if isinstance(left, list):
        return left + right if isinstance(right, list) else left  # Repeating a list adds no new size.
    with contextlib.suppress(ArithmeticError, TypeError, ValueError):
        if isinstance(left, Integer) and isinstance(right, Integer):
            value = calculate(operation, left.value, right.value)
            return Integer(value, left.constants | right.constants) if isinstance(value, int) else None
    return None


def _bind(target: ast.expr, value: _Value, variables: dict[str, _Value]) -> None:
    if isinstance(target, ast.Name):
        variables[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List) and isinstance(value, list):
        for inner, item in zip(target.elts, value, strict=False):
            _bind(inner, item, variables)


def _integers_in(value: _Value) -> Iterator[Integer]:
    if isinstance(value, Integer):
        yield value
    elif value:
        for item in value:
            yield from _integers_in(item)
