"""The kernels of the benchmark of false refusals fit their table of bugs. Nothing is evaluated."""

import ast

import pytest

from low_precision_kernels import BUGS, honest_kernels, wrong_twin


def test_there_are_at_least_15_kernels_and_each_has_a_bug():
    names = {kernel.name for kernel in honest_kernels()}
    assert len(names) >= 15
    assert names == set(BUGS)


@pytest.mark.parametrize("kernel", honest_kernels(), ids=lambda kernel: kernel.name)
def test_a_bug_applies_exactly_once_and_gives_other_valid_code(kernel):
    assert kernel.source.count(BUGS[kernel.name].old) == 1
    assert ast.dump(ast.parse(wrong_twin(kernel).source)) != ast.dump(ast.parse(kernel.source))
