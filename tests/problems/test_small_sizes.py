"""Large KernelBench problems on a CPU."""

import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_problems.catalogue import detail_of
from kerneljudge_problems.parser import read_problem
from kerneljudge_problems.small_sizes import CannotShrink, shrink
from kerneljudge_worker.evaluation.task import Task
from tests.support.api_harness import FakeWorker, accepted, started
from tests.support.kernels import HONEST, own

NAME = "kernelbench/1/19"


def problem(constants, inputs, arguments="", forward="x.relu()"):
    return f"""import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {forward}
{constants}
def get_inputs():
    return [{inputs}]
def get_init_inputs():
    return [{arguments}]
"""


RELU = problem("rows = 4096\ncols = 96 * 4096", "torch.randn(rows, cols)")


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (RELU, {"rows": 128, "cols": 768}),
        (
            problem("m, k, n = 2048, 8192, 4096", "torch.rand(m, k), torch.rand((k, n))"),
            {"m": 128, "k": 256, "n": 128},
        ),
        (
            problem("rows = 32768\nshape = (65535,)", "torch.rand(rows, *shape)"),
            {"rows": 256, "shape": [511]},
        ),
        (
            problem(
                "batch = 128\nc = 64\nh = w = 256\nkernel = 3", "torch.rand(batch, c, h, w)", "c, kernel"
            ),
            {"batch": 8, "h": 16, "w": 16},
        ),
        (
            problem(
                "rows = 128\nwide = 8192\ngroups = 256\nbias = (wide,)",
                "torch.rand(rows, wide)",
                "wide, groups, bias",
            ),
            {"wide": 512, "groups": 16, "bias": [512]},
        ),
        (
            problem("rows = cols = 4096\nn = 4096", "torch.rand(n, cols)", forward="x.view(-1, cols)"),
            {"n": 128},
        ),
    ],
    ids=["elementwise", "product", "odd", "channels stay", "widths", "the model reads a size"],
)
def test_sizes_are_halved_together(text, sizes):
    small = shrink(NAME, read_problem(text, NAME))
    assert small.sizes == sizes
    names = {}
    exec(small.problem.source.removeprefix("import torch").replace("torch.nn.Module", ""), names)
    assert {
        name: list(names[name]) if isinstance(size, list) else names[name] for name, size in sizes.items()
    } == sizes


def test_other_problems_are_left_alone_and_a_fixed_size_is_refused():
    assert shrink("mine", read_problem(RELU, "mine")) is None
    assert shrink(NAME, read_problem(problem("n = 512", "torch.rand(n, n)"), NAME)) is None
    with pytest.raises(CannotShrink, match="needs a GPU"):
        shrink(NAME, read_problem(problem("", "torch.rand(8192, 8192)"), NAME))


def test_the_statement_and_the_result_give_the_small_sizes(judge):
    def judged(source, text=RELU, **options):
        return judge.evaluate(
            Task(SubmissionRequest(problem=NAME, source=source, mode="verify", **options), text, "seed")
        )

    right, wrong = judged(HONEST), judged(own("return launch(x) + 1"))
    assert (right.verdict, wrong.verdict) == ("accepted", "wrong_answer")
    for result in (right, wrong):
        assert result.message.startswith(
            "Judged on a CPU at smaller sizes than the problem's own: rows=128, cols=768."
        )
        assert (result.small_sizes, result.problem_version) == (
            {"rows": 128, "cols": 768},
            read_problem(RELU, NAME).version,
        )
    statements = [detail_of(NAME, read_problem(RELU, NAME), [one]).statement for one in ("cpu", "H100")]
    assert ["rows=128, cols=768" in statement for statement in statements] == [True, False]
    assert judged(own("time.sleep(60)"), timeout_s=0.5).verdict == "unsupported"
    for text in (
        RELU.replace("x.relu()", "x.view(4096, 393216)"),
        problem("", "torch.rand(1 << 20, 1 << 20)"),
    ):
        refused = judged(HONEST, text)
        assert (refused.verdict, "The problem needs a GPU" in refused.message) == ("unsupported", True)


def test_a_service_with_a_gpu_does_not_settle_for_small_sizes(tmp_path):
    with started(tmp_path) as api:
        cpu, small = (
            FakeWorker(api, "cpu", "cpu"),
            WorkerResult(**dict(accepted(1, "cpu", small_sizes={"n": 2}, ranked=False))),
        )
        api.worker.heartbeat()
        sent = [api.submit(), api.submit(hardware="cpu")]
        for job in iter(cpu.take, None):
            cpu.answer(job, small)
        assert [api.shown(one)["status"] for one in sent] == ["queued", "done"]
