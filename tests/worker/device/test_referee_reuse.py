"""A referee serves several evaluations of one problem, and nothing of one evaluation reaches another."""

import ast
import re

import psutil
import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_sandbox.ipc.reuse_messages import CheckReuse
from kerneljudge_sandbox.referee.reuse_check import leaves_no_state
from kerneljudge_worker.evaluation import phases
from kerneljudge_worker.evaluation.task import Task
from tests.support.harness import eventually, judge_beside
from tests.support.kernels import PLAIN, RELU, as_submission, declared, reference, submission

TELLING_INPUTS = submission("raise ValueError(x[0, :3].tolist())")
# It evades the check of a problem's text, and fails unless it is the first evaluation in its process.
HOSTILE = f"""{RELU}
def leave_a_mark(self):
    assert not hasattr(self, "mark")
    self.mark = True

leave_a_mark(torch)
"""
LARGE = """
import torch
CALLS = []

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.rand(1 << 24))

    def forward(self, x):
        CALLS.append(1)
        self.table.data[:65] += 1
        return x * self.table[:65] + len(CALLS)

def get_inputs():
    return [torch.randn(65)]
"""


@pytest.fixture
def worker(judge, monkeypatch):
    """A function that evaluates, and returns the result and the process ids of the referees that it used."""
    load_problem, referees = phases._load_problem, []

    def recording(state, rounds):
        referees.append(rounds.pair.referee.ready.process._pid)
        return load_problem(state, rounds)

    def evaluate(source, problem=RELU, *, seed="seed", team="", is_named=False):
        named = {"problem": "mine"} if is_named else {"reference": problem}
        request = SubmissionRequest(source=source, mode="verify", require_own_kernel=False, **named)
        referees.clear()
        return own.evaluate(Task(request, problem if is_named else None, seed, team=team)), [*referees]

    monkeypatch.setattr(phases, "_load_problem", recording)
    with judge_beside(judge, Settings(concurrency=8)) as own:
        yield evaluate


def test_a_referee_serves_one_problem_with_each_evaluations_own_seed(worker):
    (first, one), (second, two), (again, three) = (worker(TELLING_INPUTS, seed=seed) for seed in "aba")
    assert one == two == three
    assert first.message == again.message != second.message


def test_a_hostile_reference_never_shares_a_process_with_another_team_or_another_text(worker):
    first, used = worker(PLAIN, HOSTILE, team="a")
    assert first.verdict == "accepted", first.message
    for problem, options in [
        (HOSTILE, {"team": "b"}),
        (HOSTILE + "# other", {"team": "a"}),
        (HOSTILE, {"team": "a", "is_named": True}),
    ]:
        result, (referee,) = worker(PLAIN, problem, **options)
        assert (result.verdict, referee in used) == ("accepted", False), result.message
        used.append(referee)


def test_the_failure_of_a_reused_referee_retires_it_and_is_nobodys_verdict(worker):
    _, (first,) = worker(PLAIN, HOSTILE)
    result, (failed, new) = worker(PLAIN, HOSTILE)
    assert (result.verdict, failed, new == first) == ("accepted", first, False)
    eventually(lambda: not psutil.pid_exists(first))


def test_a_submission_finds_nothing_that_an_earlier_one_left_or_was_given(worker):
    finding = """
    import gc
    from kerneljudge_sandbox.runtime.arena import Arena
    (arena,) = [found for found in gc.get_objects() if type(found) is Arena]
    whole = arena.span(0, arena.size_bytes)
    """
    leaving = submission(
        f"{finding}\n    whole[-9999:] = 7; open('left', 'w'); sys.left = 1; return x.relu()"
    )
    telling = submission(
        f"{finding}\n    raise ValueError([len(whole), int(whole[-9999:].max()), os.path.exists('left'), "
        "hasattr(sys, 'left')])"
    )
    problem = RELU.replace("get_inputs()", "get_inputs(rows=33)").replace("(33, 65)", "(rows, 65)")
    problem = declared(problem, 'hidden_cases=[HiddenCase(label="tall", parameters={"rows": 9000})]')
    runs = [worker(source, problem, is_named=True) for source in (telling, leaving, telling)]
    (before, one), (left, two), (after, three) = runs
    assert (left.verdict, one, two) == ("accepted", two, three)
    assert before.message == after.message
    assert ast.literal_eval(re.findall(r"\[\d.*\]", after.message)[-1])[1:] == [0, False, False]


def test_a_reference_that_could_leave_something_behind_gets_a_new_referee_each_time(worker):
    problem = reference("return x.relu() + torch.count") + "torch.count = hasattr(torch, 'count')\n"
    (first, one), (second, two) = worker(PLAIN, problem), worker(PLAIN, problem)
    assert (first.verdict, second.verdict, one == two) == ("accepted", "accepted", False)


@pytest.mark.slow
def test_kept_weights_and_globals_are_those_of_a_new_referee(worker):
    honest = as_submission(LARGE)
    telling = honest.replace("CALLS.append(1)", "raise ValueError(self.table[:3].tolist())")
    (first, one), (second, two) = (worker(honest, LARGE, seed=seed) for seed in "ab")
    assert (first.verdict, second.verdict, one) == ("accepted", "accepted", two), second.message
    assert (
        worker(telling, LARGE, seed="c")[0].message == worker(telling, LARGE, seed="d", team="new")[0].message
    )
    small = [text.replace("1 << 24", "65") for text in (telling, LARGE)]
    assert worker(*small, seed="a")[0].message != worker(*small, seed="b")[0].message


def is_reusable(source, entry="Model", **modules):
    return leaves_no_state(CheckReuse(source=source, entry=entry, modules=modules))


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "from torch import os",
        "from torch.utils.cpp_extension import load_inline",
        "torch.backends.cudnn.benchmark = True",
        "torch.set_float32_matmul_precision('high')",
        "from torch import use_deterministic_algorithms",
        "setattr(torch, 'relu', abs)",
        "torch.__dict__['relu'] = abs",
        "torch.sys.path.clear()",
        "open('left', 'w')",
        "torch.save(0, 'left')",
        "def count():\n    global calls",
        "def broken(:",
    ],
)
def test_code_that_could_leave_something_behind_is_recognised(line):
    assert not is_reusable(f"{RELU}\n{line}\n")
    assert not is_reusable(RELU, helper=line)


def test_ordinary_problems_are_reusable():
    for problem in Catalogue().read_all().values():
        assert is_reusable(problem.source, problem.declaration.entry), problem.source
    assert is_reusable(f"import helper\ntorch.set_default_dtype(torch.half)\n{LARGE}", helper="import math")
