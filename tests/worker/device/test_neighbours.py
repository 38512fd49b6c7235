"""Concurrent evaluations on one device: a slow one delays nobody else, and none causes another's verdict."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker import budgets
from kerneljudge_worker.rounds import timed_round
from tests.support.harness import NO_THIN_HEADERS, evaluate, evaluate_named, eventually, judge_beside, serving
from tests.support.holding import holding
from tests.support.kernels import PLAIN, RELU, building, declared, reference, submission

STOPPED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
WAITING = "import ctypes, os, time\ndef wait():\n    exec({code!r})\n"
CONSTRUCTOR = "    def __init__(self):\n        super().__init__()\n        wait()\n"
COMPILING = """
import inspect, triton
hooks = inspect.getclosurevars(triton.compile).nonlocals["self"]
compile_kernel = hooks._reporting_compiles(lambda _: wait() or os)
os.name = "kernel"
"""
TIMED_CALL = 10  # After a first call, six variants and two profiled calls.


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture(scope="module")
def shared(judge):
    with judge_beside(judge, Settings(concurrency=3)) as shared:
        yield shared


@contextlib.contextmanager
def concurrent_build(judge, pool):
    """Another evaluation, which stays in its build until it is told to go on."""
    builds, has_come, go_on = judge._processes.builds, threading.Event(), threading.Event()
    build = builds.build

    def held_up(*arguments, **options):
        has_come.set()
        go_on.wait()
        return build(*arguments, **options)

    with mock.patch.object(builds, "build", held_up):
        other = pool.submit(evaluate, judge, building(0))
        has_come.wait()
        try:
            yield go_on
        finally:
            go_on.set()
    assert other.result().verdict == "accepted"


def in_call(number, step="wait()", top=""):
    top += "\nimport itertools\nCALLS = itertools.count(1)"
    return submission(f"if next(CALLS) == {number}: {step}\nreturn x.relu()", top)


def test_a_submission_is_timed_while_another_is_being_built_and_its_processes_are_paused(shared, pool):
    with concurrent_build(shared, pool):
        (device_handle,) = shared._device._lock._admitted
        for process in device_handle.processes:
            eventually(lambda process=process: psutil.Process(process._pid).status() in STOPPED)
        assert len(device_handle.processes) == 2
        result = evaluate(shared, PLAIN, mode="score", timeout_s=4)
    assert result.time_us, result.message


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (submission(top="wait()"), RELU),
        (PLAIN + CONSTRUCTOR, RELU),
        (in_call(1), RELU),
        (in_call(1, "subprocess.run([sys.executable, '-Sc', WAIT])", "import subprocess"), RELU),
        (submission("if len(x) == 7: compile_kernel(0)\nreturn x.relu()", COMPILING), RELU),
        (in_call(TIMED_CALL), RELU),
        (PLAIN, reference("return wait() or x.relu()")),
    ],
    ids=["import", "constructor", "call", "own compiler", "hidden case", "timed call", "reference"],
)
@pytest.mark.slow
def test_a_submission_is_timed_while_another_is_slow_on_the_host(shared, pool, monkeypatch, source, problem):
    monkeypatch.setattr(timed_round, "_PATIENCE_S", 0.3)
    problem = problem.replace("get_inputs()", "get_inputs(rows=33)").replace("(33, 65)", "(rows, 65)")
    problem = declared(problem, 'hidden_cases=[HiddenCase(label="odd", parameters={"rows": 7})]')
    with holding() as hold:
        waiting = WAITING.format(code=hold.code)
        waiting += f"WAIT = {waiting + 'wait()'!r}\n"
        slow = pool.submit(
            evaluate_named, shared, waiting + source, waiting + problem, require_own_kernel=False
        )
        (process,) = hold.await_processes()
        assert evaluate(shared, PLAIN, mode="score", timeout_s=4).time_us
        with shared._device.admit(1, budgets.TimeBudgets(0, Settings(), threading.Event())) as device_handle:
            device_handle.hold("timing")
            eventually(lambda: process.status() in STOPPED)
        assert not slow.done()
    assert slow.result().time_us, slow.result().message
    assert slow.result().cases[0].spread.max_us < 300_000


@pytest.mark.slow
def test_timed_calls_that_keep_stalling_beside_others_are_a_timeout(shared, pool, monkeypatch):
    monkeypatch.setattr(timed_round, "_PATIENCE_S", 0.05)
    source = in_call(0).replace("== 0: wait()", f">= {TIMED_CALL}: time.sleep(0.4)")
    with concurrent_build(shared, pool):
        result = evaluate(shared, source, mode="score")
    assert (result.verdict, "a timed call took" in result.message) == ("timeout", True), result.message


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (submission("if contended(): raise MemoryError\nreturn x.relu()", "CONTENDED"), RELU),
        (PLAIN, reference("if contended(): raise MemoryError\n        return x.relu()") + "CONTENDED"),
    ],
    ids=["its own", "the reference's"],
)
@pytest.mark.slow
def test_running_out_of_memory_beside_others_is_tried_again_alone(shared, pool, caplog, source, problem):
    caplog.set_level("INFO")
    marker = Settings().support_dir / f"contended-{random.random()}"  # One of the few places that it can see.
    looking = f"import os\ndef contended(): return os.path.exists('{marker}')\n"
    with concurrent_build(shared, pool):
        marker.touch()
        try:
            texts = (text.replace("CONTENDED", looking) for text in (source, problem))
            retried = pool.submit(evaluate, shared, *texts, timeout_s=2)
            eventually(lambda: "again, alone" in caplog.text)
        finally:
            marker.unlink()
        assert not retried.done()
    assert retried.result().verdict == "accepted", retried.result().message


def test_a_fault_that_others_cannot_have_caused_is_not_tried_again_alone(shared, pool, monkeypatch):
    monkeypatch.setattr(budgets, "_SHARED_GRACE_S", 0)
    with concurrent_build(shared, pool):  # An evaluation that waited to be alone would wait for ever.
        assert evaluate(shared, submission("return x")).verdict == "wrong_answer"
        assert evaluate(shared, submission("time.sleep(99)"), timeout_s=0.2).verdict == "timeout"
        assert evaluate(shared, submission("while True: print('x' * 9999)")).verdict == "resource_limit"
        assert evaluate(shared, PLAIN, reference("return 1 / 0")).verdict == "problem_error"


def test_a_reference_that_hangs_as_the_baseline_does_not_keep_its_turn(shared, pool, monkeypatch):
    monkeypatch.setattr("kerneljudge_worker.rounds.baseline_round._PATIENCE_S", 0.2)
    is_timed = "any('baseline_calls' in frame.filename for frame in traceback.extract_stack())"
    problem = "import time, traceback\n" + reference(f"return time.sleep(999 * {is_timed}) or x.relu()")
    with concurrent_build(shared, pool):
        result = evaluate(shared, PLAIN, problem, mode="score")
    assert (result.verdict, "took far too long" in result.message) == ("problem_error", True), result.message


def test_a_problem_that_proved_large_is_admitted_alone_the_next_time(shared, pool):
    large = RELU + "# large"
    shared._device.record_memory_use(large, psutil.virtual_memory().total, 0)
    with concurrent_build(shared, pool):
        waiting = pool.submit(evaluate, shared, PLAIN, large)
        lock = shared._device._lock
        eventually(lambda: len(lock._arrived) > len(lock._admitted))
    assert waiting.result().verdict == "accepted"


@pytest.mark.slow
def test_a_submission_is_not_charged_for_a_constructor_that_is_as_slow_in_the_reference(judge):
    slow = "import time\ndef wait(): time.sleep(1)\n"
    problem = slow + RELU.replace("    def forward", f"{CONSTRUCTOR}    def forward")
    results = [evaluate(judge, slow + PLAIN + CONSTRUCTOR, text, timeout_s=0.8) for text in (problem, RELU)]
    assert [result.verdict for result in results] == ["accepted", "timeout"]


def test_candidates_are_started_ahead_used_once_and_replaced_if_they_have_died(judge):
    with judge_beside(judge, Settings(), start_ahead=True) as judge:
        pooled = judge._device.pairs._candidates._spares
        first = pooled[0].result().process
        assert (
            str(first.scratch)[::-1]
            in evaluate(judge, submission("raise OSError(os.getcwd()[::-1])")).message
        )
        second = pooled[0].result().process
        assert second.scratch != first.scratch
        psutil.Process(second._pid).kill()
        eventually(lambda: not second.is_usable())
        assert evaluate(judge, PLAIN).verdict == "accepted"
        last = [pooled[0].result().process, judge._device.pairs.referees._idle[0].ready.process]
    assert not any(process.scratch.exists() for process in (first, second, *last))


def test_the_wait_for_processes_that_are_still_starting_counts_as_queueing(judge, monkeypatch):
    start, lock, phases = judge._processes.start_candidate, judge._device._lock, []
    monkeypatch.setattr(
        judge._processes,
        "start_candidate",
        lambda: phases.append(lock._admitted[0].budgets.phase_timer.phase) or start(),
    )
    assert evaluate(judge, PLAIN).verdict == "accepted"
    assert phases == ["queue"]


@pytest.mark.slow
def test_a_worker_takes_as_many_jobs_as_its_concurrency_and_no_more(tmp_path):
    with serving(tmp_path, KERNELJUDGE_CONCURRENCY="2", **NO_THIN_HEADERS) as (_, client):
        sources = (submission(f"time.sleep(6{number})") for number in range(3))
        ids = [client.submit(SubmissionRequest(source=s, reference=RELU, mode="verify")).id for s in sources]
        eventually(lambda: [client.get(id).status for id in ids[:2]] == ["running", "running"])
        # A third slot would take the last job within this wait, which ends early only with a verdict.
        assert client.get(ids[2], wait_s=3).status == "queued"
        assert [worker.slots for worker in client.queue().fleet] == [2]
        client.cancel(ids[0])
        eventually(lambda: client.get(ids[2]).status == "running")
        for id in ids[1:]:
            client.cancel(id)
