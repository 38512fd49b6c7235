"""Choosing the small sizes.

Sizes are halved together, so that they keep their ratios, and as much of their alignment as they can. An odd
size stays odd.
"""

import math
from dataclasses import dataclass

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.cases import Parameters
from kerneljudge_problems.parser import ProblemFile, declares_problem, parse, read_problem
from kerneljudge_problems.small_sizes.constants import Constant, FileConstants, Integer

KERNELBENCH_PREFIX = "kernelbench/"

_LARGE_ELEMENTS = 1 << 20
"""A problem is shrunk if its inputs have more elements, or its constructor has a width of `_LARGE_WIDTH`."""
_LARGE_WIDTH = 2048
_WANTED_ELEMENTS = 1 << 17
_MAX_ELEMENTS = 1 << 23
_WANTED_WIDTH = 512
_MIN_WIDTH = 16
_MIN_BATCH = 2
_MIN_SIZE_BY_RANK = {0: 128, 1: 128, 2: 128, 3: 32, 4: 16}
_MIN_SIZE = 8


class CannotShrink(KernelJudgeError):
    """The error raised for a problem that is too large for a CPU, and whose sizes cannot be changed."""


@dataclass(frozen=True)
class SmallProblem:
    """A problem with smaller sizes than its own."""

    problem: ProblemFile
    sizes: Parameters
    """The global variables that have changed, with their new values."""
    version: str
    """The version of the problem that it was made from."""


def shrink(name: str, problem: ProblemFile) -> SmallProblem | None:
    """Returns a large KernelBench problem at small sizes, and None for any other problem.

    A constant that the model reads as a global variable is left alone, since a submission has its own copy.
    """
    if not name.startswith(KERNELBENCH_PREFIX) or declares_problem(problem.source):
        return None
    file = FileConstants(parse(problem.source), problem.source)
    before, arguments, fixed = file.globals(), file.constructor_arguments(), file.read_by_the_model()
    has_wide_layers = any(argument.value >= _LARGE_WIDTH for argument in arguments)
    if _input_elements(file) <= _LARGE_ELEMENTS and not has_wide_layers:
        return None
    _shrink_widths(_constants_in(arguments) - fixed)
    _shrink_inputs(file, fixed | _constants_in(arguments))
    if (elements := _input_elements(file)) > _MAX_ELEMENTS:
        raise CannotShrink(
            f"The problem needs a GPU. Its inputs have {elements:,} elements even at the smallest sizes that "
            "are safe, since the rest are fixed in its code."
        )
    sizes: Parameters = {key: value for key, value in file.globals().items() if value != before[key]}
    return SmallProblem(read_problem(file.rewritten(), name), sizes, problem.version) if sizes else None


def _shrink_widths(arguments: set[Constant]) -> None:
    """Halves the constructor's large arguments. Small ones, such as a stride, are part of the operation."""
    widths = [constant for constant in arguments if constant.value >= _WANTED_WIDTH // 2]
    while any(width.value > _WANTED_WIDTH for width in widths):
        for width in widths:
            _halve(width, _MIN_WIDTH)


def _shrink_inputs(file: FileConstants, fixed: set[Constant]) -> None:
    """Halves the inputs' dimensions until they are small, or none can be halved."""
    shapes, batch_sizes = file.input_shapes(), file.named("batch")
    rank = max(map(len, shapes), default=0)
    least = {
        constant: _MIN_BATCH
        if rank > 2 and constant in batch_sizes
        else _MIN_SIZE_BY_RANK.get(rank, _MIN_SIZE)
        for constant in _constants_in([dimension for shape in shapes for dimension in shape]) - fixed
    }

    def is_too_large() -> bool:
        # The product of two inputs can be far larger than both.
        has_long_side = len(shapes) > 1 and any(constant.value > _WANTED_WIDTH for constant in least)
        return has_long_side or _input_elements(file) > _WANTED_ELEMENTS

    while is_too_large() and sum(_halve(constant, least[constant]) for constant in least):
        pass


def _halve(constant: Constant, least: int) -> bool:
    """Halves the constant unless that would take it below `least`. Returns whether it did."""
    half = constant.value // 2 | constant.value % 2
    if can_halve := least <= half < constant.value:
        constant.value = half
    return can_halve


def _input_elements(file: FileConstants) -> int:
    return sum(math.prod(dimension.value for dimension in shape) for shape in file.input_shapes())


def _constants_in(integers: list[Integer]) -> set[Constant]:
    return {constant for integer in integers for constant in integer.constants}
