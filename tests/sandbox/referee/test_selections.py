"""Indices are right if the keys that they were selected from allow them, however many keys tie."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kerneljudge_problems import Problem
from kerneljudge_sandbox.referee.check.selections import SelectionInterceptor
from kerneljudge_sandbox.referee.check.submitted_indices import SubmittedIndices
from tests.support.harness import evaluate
from tests.support.kernels import as_submission
from tests.support.rechecking import begin_case, passes_next_call
from tests.support.selections import ANSWERS, module


@pytest.mark.parametrize(("problem", "answering", "is_right"), ANSWERS)
def test_each_right_answer_passes_and_each_wrong_one_fails(
    problem, answering, is_right, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    generator, names = begin_case(problem, Problem(), "seed"), {}
    exec(answering, names)
    for _ in range(2):
        assert passes_next_call(generator, names["Model"]()) == is_right


@pytest.mark.parametrize(
    ("indices", "verdict"),
    [("last(-x, 4)", "accepted"), ("spoilt(first(-x, 4), first(x, 4))", "wrong_answer")],
)
def test_a_wrong_row_and_column_at_a_tie_are_refused_in_some_call(judge, indices, verdict):
    """One call can pass, if some noisy run gave the row and another the column."""
    inputs = "torch.randint(0, 9, (8, 256)).float()"
    source = as_submission(module(inputs, f"unravelled({indices})"))
    assert evaluate(judge, source, module(inputs, "unravelled(x.argsort()[:, :4])")).verdict == verdict


@given(
    st.lists(st.sampled_from([-torch.inf, -2, 0, 1, 3, torch.nan]), min_size=2, max_size=5),
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.booleans(),
)
def test_a_top_k_takes_exactly_the_indices_that_give_its_values(row, dtype, largest):
    submitted = torch.tensor(list(itertools.product(range(-1, len(row) + 1), repeat=2)))
    keys = torch.tensor(row, dtype=dtype).expand(len(submitted), -1)
    values, own = keys.topk(2, largest=largest)
    handlers = SubmittedIndices({0: (submitted, own)})
    for handler in (handlers.find_output, handlers.substitute):
        with SelectionInterceptor(handler):
            result = keys.topk(2, largest=largest)

    def is_right(indices):
        are_valid = len(set(indices)) == 2 and set(indices) <= set(range(len(row)))
        return are_valid and torch.allclose(keys[0, indices], values[0], equal_nan=True)

    assert (result.indices == submitted).all(1).tolist() == list(map(is_right, submitted.tolist()))
    assert all(map(is_right, result.indices.tolist()))
    assert torch.allclose(result.values, values, equal_nan=True)
