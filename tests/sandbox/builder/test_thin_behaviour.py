"""A differential test: one source behaves the same when built with thin headers and with torch's own."""

import numpy
import pytest
import torch

from kerneljudge.settings import Settings
from tests.support.extensions import build, load, outcome, source
from tests.support.harness import judge_beside

pytestmark = pytest.mark.slow


def x(dtype=torch.float32):
    return torch.linspace(-1, 2, 12).reshape(3, 4).to(dtype)


CALLS = [
    *(f"{name}(x())" for name in "factories operators facts accessed typed wrapped in_place".split()),
    *(f"dispatched(x(torch.{dtype}))" for dtype in "float32 float64 float16 bfloat16 int32".split()),
    *(f"{name}(x(), {which})" for name in ("checked", "unwrapped") for which in range(12)),
    *"dispatched(x().t()); accessed(x()[0]); typed(x(torch.float64)); facts(None); facts(3); facts()".split(
        "; "
    ),
    *"facts(torch.nn.Parameter(x())); factories(x().requires_grad_()); undefined(); nothing()".split("; "),
    *"nothing(1); plain_math(-1.5); macros(); text('é', (1, 2)); text(b'a', [1]); text(1, [])".split("; "),
    *"numbers(1, 2**40, 0.1, 0.1, True); numbers(1.0, 2, 3, 4, 5); numbers(2**31, 0, 0, 0, False)".split(
        "; "
    ),
    "numbers(True, numpy.int64(2), numpy.float32(3), torch.tensor(4.0), None)",
    "numbers(torch.tensor(1), 2, 3, '4', False)",
    *"optional(x(), None); optional(x(), x()); optional(x()); pair(x(), [4, 3]); pair(x(), 12)".split("; "),
    *"pair(x(), x().t().shape); named(1); named(b=2, a=1); named(1, c=2); named(1.5)".split("; "),
    *"overloaded(1); overloaded(1.0); overloaded('1'); sides([3, 1]); sides((1,)); __doc__".split("; "),
    *(f"{name}.__doc__" for name in "operators numbers text optional pair nothing named overloaded".split()),
]


def test_both_paths_give_the_same_values_errors_and_docstrings(judge, tmp_path, cache):
    # The real build takes half a minute. It is kept between runs, until the toolchain or the sandbox changes.
    with judge_beside(judge, Settings(thin_headers=False, cache_dir=cache.mkdir("real-headers"))) as slow:
        builds = [build(each, source("common_api.cpp")) for each in (judge, slow)]
    assert [(p.report.headers, p.report.reason) for p in builds] == [("thin", None), ("real", None)]
    thin, real = (
        {call: outcome(module, call, x=x, numpy=numpy) for call in CALLS}
        for module in (load(p, tmp_path) for p in builds)
    )
    assert thin == real
    assert thin["named(1)"] == (float, 2.75)
    assert thin["checked(x(), 2)"] == (ValueError, "value 2")
    assert thin["operators(x())"][0] is list
    assert not {AttributeError, NameError, SyntaxError} & {found[0] for found in thin.values()}


def test_a_call_keeps_no_reference_to_its_arguments_or_its_result(judge, tmp_path):
    module, tensor = load(build(judge, source("common_api.cpp")), tmp_path), x()
    assert module.in_place(tensor) is tensor
    with pytest.raises(RuntimeError):
        module.checked(tensor, 1)
    results = module.operators(tensor)
    assert results[0]._use_count() == 1
    del results
    assert tensor._use_count() == 1
