"""Arithmetic on the numbers in a problem's text. It is bounded, since that text may be untrusted."""

import ast
import operator
from collections.abc import Callable
from typing import Any

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_MAX_BITS = 128
_TOO_LARGE = "a number is too large"


def calculate(operation: ast.operator, left: object, right: object) -> int | float:
    """Applies an operator to two numbers. Raises `TypeError` for anything else, or `ArithmeticError`."""
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        raise TypeError("the operands must be numbers")
    if type(operation) not in _OPERATORS:
        raise TypeError("the operator is not one of arithmetic")
    is_exponent = isinstance(operation, ast.Pow | ast.LShift)
    if is_exponent and (right > _MAX_BITS or abs(left) > 2**_MAX_BITS):
        raise OverflowError(_TOO_LARGE)
    result = _OPERATORS[type(operation)](left, right)
    if not isinstance(result, int | float):
        raise ArithmeticError("a result is not a real number")
    if abs(result) > 2**_MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return result
