"""Thin builds and shared evaluations on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from extensions import build, load, outcome, source
from harness import evaluate
from kerneljudge.settings import Settings
from kerneljudge_worker.devices import find_gpus
from kerneljudge_worker.judge import Judge
from workloads import own_works

pytestmark = pytest.mark.gpu

CALLS = [
    *(f"shifted(x.to(torch.{dtype}), 0.5)" for dtype in "float32 float64 float16 bfloat16 int32".split()),
    *"shifted(x.cpu(), 1); transposed(x); transposed(x[0])".split("; "),
    *"scaled(x, 3); on_a_side_stream(); failing()".split("; "),
]


def test_cuda_behaves_the_same_on_both_paths(tmp_path):
    def outcomes(is_thin):
        with Judge(Settings(thin_headers=is_thin), find_gpus()[0]) as judge:
            product = build(judge, "", cuda_sources=source("common_api.cu"))
        assert product.report.headers == ("thin" if is_thin else "real")
        module, x = load(product, tmp_path), torch.linspace(-1, 2, 12, device="cuda").reshape(3, 4)
        return {call: outcome(module, call, x=x) for call in CALLS}

    thin = outcomes(True)
    assert thin == outcomes(False)
    assert thin["on_a_side_stream()"] == (bool, True)


def test_evaluations_that_share_a_gpu_each_get_their_verdict():
    works = [work.renewed() for work in own_works("cuda") * 3 if "GiB" not in work.name]
    with (
        Judge(Settings(concurrency=4), find_gpus()[0], start_ahead=True) as judge,
        ThreadPoolExecutor(4) as pool,
    ):
        options = {"mode": "score", "require_own_kernel": True}
        results = list(pool.map(lambda work: evaluate(judge, work.source, work.problem, **options), works))
    assert [result.verdict for result in results] == [work.verdict for work in works]
    assert {built.headers for result in results for built in result.extensions} == {"thin"}
