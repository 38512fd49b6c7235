"""Thin builds and shared evaluations on a real GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from kerneljudge.settings import Settings
from kerneljudge_worker.builds.service import BuildService
from kerneljudge_worker.device.admission import SharedDevice
from kerneljudge_worker.device.nvml import find_gpus
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.extensions import build, load, outcome, source
from tests.support.harness import alone, evaluate
from tests.support.kernels import BARE, as_submission, reference, submission
from workloads import builtin_workloads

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


@alone
def test_evaluations_that_share_a_gpu_each_get_their_verdict():
    works = [work.with_unique_names() for work in builtin_workloads("cuda") * 3 if "GiB" not in work.name]
    with (
        Judge(Settings(concurrency=4), find_gpus()[0], start_ahead=True) as judge,
        ThreadPoolExecutor(4) as pool,
    ):
        options = {"mode": "score", "require_own_kernel": True}
        results = list(
            pool.map(
                lambda work: evaluate(judge, work.source, work.problem, files=work.files, **options), works
            )
        )
    assert [result.verdict for result in results] == [work.verdict for work in works]
    assert {built.headers for result in results for built in result.extensions} == {"thin"}


@alone
@pytest.mark.parametrize(
    "left_running",
    [
        "torch.cuda._sleep(10_000_000_000)",
        "a, b = torch.empty(2, 1 << 32, device='cuda')\nfor _ in range(900): b.copy_(a)",
    ],
    ids=["a kernel", "copies"],
)
def test_work_that_another_submission_left_running_does_not_slow_the_baseline(monkeypatch, left_running):
    problem = reference("return x.sin().cos().sin().cos()", "[torch.randn(1 << 28)]")
    is_building, is_repeated_alone = threading.Event(), threading.Event()
    build_now, admit_now = BuildService.build, SharedDevice.admit

    def build_later(*arguments, **options):
        is_building.set()
        is_repeated_alone.wait(20)
        return build_now(*arguments, **options)

    def admit(device, needs_bytes, budgets):
        if needs_bytes is None:
            is_repeated_alone.set()
        return admit_now(device, needs_bytes, budgets)

    with Judge(Settings(concurrency=2), find_gpus()[0]) as judge, ThreadPoolExecutor() as pool:
        idle = evaluate(judge, as_submission(problem), problem, mode="score")
        monkeypatch.setattr(BuildService, "build", build_later)
        monkeypatch.setattr(SharedDevice, "admit", admit)
        other = pool.submit(evaluate, judge, submission(top=f"{BARE}{left_running}\nbuild(0)"))
        assert is_building.wait(20)
        shared = evaluate(judge, as_submission(problem), problem, mode="score")
    assert (other.result().verdict, shared.verdict) == ("accepted", "accepted")
    assert is_repeated_alone.is_set()
    assert shared.baseline_us / idle.baseline_us < 1.1
