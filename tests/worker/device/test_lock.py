"""Concurrent evaluations on one device: they overlap, take turns to be timed, and never cause a verdict."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.device.process_pool import ProcessPool
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.timing.measure import CaseTimer
from tests.support.harness import NO_THIN_HEADERS, evaluate, evaluate_named, eventually, judge_beside, serving
from tests.support.holding import holding
from tests.support.kernels import PLAIN, RELU, building, declared, reference, submission


def budgets(abandon=None):
    return TimeBudgets(60, Settings(), abandon or threading.Event())


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_only_compatible_modes_overlap_and_every_evaluation_gets_a_turn(pool):
    lock, holding, seen = DeviceLock(100), {}, []

    def hold_at_random(seed):
        choose = random.Random(seed)
        for _ in range(10):
            with lock.admit(memory := choose.choice([10, 30, 500]), budgets()) as mine:
                for hold in choose.choices(["startup", "shared", "timing", "exclusive", None], k=5):
                    mine.hold(hold)
                    holding[seed] = hold, min(memory, 100)
                    time.sleep(0.001)
                    seen.append(list(holding.copy().values()))
                    del holding[seed]

    list(pool.map(hold_at_random, range(8)))
    holds = [[hold for hold, _ in moment if hold] for moment in seen]
    assert all(moment == ["exclusive"] for moment in holds if "exclusive" in moment)
    assert all(moment.count("startup") == len(moment) - 1 for moment in holds if "timing" in moment)
    assert ["shared", "shared"] in holds
    assert max(sum(memory for _, memory in moment) for moment in seen) == 100


def test_new_shared_holders_queue_behind_an_exclusive_one_and_then_run_together(pool):
    lock = DeviceLock(100)
    with contextlib.ExitStack() as stack:
        first, timing, *late = (stack.enter_context(lock.admit(1, budgets())) for _ in range(4))
        first.hold("shared")
        granted = pool.submit(timing.hold, "exclusive")
        eventually(lambda: timing in lock._waiting)
        sharing = [pool.submit(device_handle.hold, "shared") for device_handle in late]
        eventually(lambda: len(lock._waiting) == 3)
        first.hold(None)
        granted.result()
        assert [device_handle.held for device_handle in late] == [None, None]
        timing.hold(None)
        assert [
            future.result() or device_handle.held for future, device_handle in zip(sharing, late, strict=True)
        ] == ["shared"] * 2


def test_an_overdue_exclusive_turn_blocks_new_startups_while_other_modes_go_on(pool):
    lock = DeviceLock(100)
    with contextlib.ExitStack() as stack:
        starting, long, short, late = (stack.enter_context(lock.admit(1, budgets())) for _ in range(4))
        starting.hold("startup")
        granted = pool.submit(long.hold, "exclusive")
        eventually(lambda: long in lock._waiting)
        short.hold("timing")
        short.hold(None)
        resumed = pool.submit(late.hold, "startup")
        eventually(lambda: late in lock._waiting)
        starting.hold(None)
        granted.result()
        assert (long.held, late.held) == ("exclusive", None)
        long.hold(None)
        resumed.result()
        assert late.held == "startup"


@pytest.mark.parametrize("memory", [1, 100], ids=["for the device", "for memory"])
def test_a_cancelled_evaluation_stops_waiting_and_blocks_nobody(memory):
    lock, abandon = DeviceLock(100), threading.Event()
    abandon.set()
    with lock.admit(1, budgets()) as first:
        first.hold("shared")
        with pytest.raises(Abandoned), lock.admit(memory, budgets(abandon)) as second:
            second.hold("exclusive")
        with lock.admit(1, budgets()) as third:
            third.hold("shared")
            assert first.was_shared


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


def test_a_submission_is_timed_while_another_is_being_built(shared, pool):
    with concurrent_build(shared, pool):
        result = evaluate(shared, PLAIN, mode="score", timeout_s=4)
    assert result.time_us, result.message


@pytest.mark.parametrize("rows", [33, 7], ids=["in a public case", "in a hidden one"])
@pytest.mark.slow
def test_a_submission_is_timed_while_triton_compiles_for_another(shared, pool, rows):
    forward = f"if len(x) == {rows}: hooks._reporting_compiles(compile_kernel)(0)\nreturn x.relu()"
    problem = reference(inputs="[torch.randn(rows)]").replace("get_inputs()", "get_inputs(rows=33)")
    problem = declared(problem, 'hidden_cases=[HiddenCase(label="odd", parameters={"rows": 7})]')
    with holding() as hold:
        slow = f"""
        import inspect, triton
        hooks = inspect.getclosurevars(triton.compile).nonlocals["self"]
        def compile_kernel(_):
            exec({hold.code!r})
            raise SyntaxError
        """
        source = submission(forward, slow)
        compiling = pool.submit(
            evaluate_named, shared, source, problem, require_own_kernel=False, timeout_s=4
        )
        eventually(
            lambda: any(t.budgets.phase_timer.phase == "build" for t in shared._device._lock._admitted)
        )
        assert evaluate(shared, PLAIN, mode="score", timeout_s=4).time_us
        assert not compiling.done()
    assert compiling.result().verdict == "compile_error"


def test_nobody_runs_while_another_is_timed(shared, pool):
    time_case, others = CaseTimer.time_case, []

    def recording(timing, *arguments):
        lock = shared._device._lock
        others.append(
            [
                device_handle.held
                for device_handle in lock._admitted
                if device_handle is not timing._rounds.device_handle
            ]
        )
        return time_case(timing, *arguments)

    with mock.patch.object(CaseTimer, "time_case", recording):
        results = list(pool.map(lambda _: evaluate(shared, PLAIN, mode="score", timeout_s=4), range(3)))
    assert [result.verdict for result in results] == ["accepted"] * 3
    assert others[0] == [None, None]
    assert not any(map(any, others))
    assert max(result.phases.queue_s for result in results) > 0


def test_a_referee_is_frozen_while_its_submission_is_being_built(shared, pool):
    with concurrent_build(shared, pool):
        (device_handle,) = shared._device._lock._admitted
        assert psutil.Process(device_handle.referee._pid).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (submission("if contended(): time.sleep(9)\nreturn x.relu()", "CONTENDED"), RELU),
        (submission("if contended(): raise MemoryError\nreturn x.relu()", "CONTENDED"), RELU),
        (PLAIN, reference("if contended(): raise MemoryError\n        return x.relu()") + "CONTENDED"),
    ],
    ids=["time", "memory", "the reference's memory"],
)
@pytest.mark.slow
def test_running_out_beside_others_is_tried_again_alone(shared, pool, caplog, source, problem):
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


def test_a_wrong_answer_beside_others_is_not_tried_again(shared, pool):
    with concurrent_build(shared, pool):
        assert evaluate(shared, submission("return x")).verdict == "wrong_answer"


def test_a_problem_that_proved_large_is_admitted_alone_the_next_time(shared, pool):
    large = RELU + "# large"
    shared._device.record_memory_use(large, psutil.virtual_memory().total)
    with concurrent_build(shared, pool):
        waiting = pool.submit(evaluate, shared, PLAIN, large)
        eventually(lambda: shared._device._lock._arriving)
    assert waiting.result().verdict == "accepted"


def test_processes_are_started_ahead_used_once_and_replaced_if_they_have_died(judge):
    with judge_beside(judge, Settings(), start_ahead=True) as judge:
        pooled, telling = judge._device._pool._pairs, submission("raise ValueError(os.getcwd()[::-1])")
        first = pooled[0].result()
        assert str(first.candidate.scratch)[::-1] in evaluate(judge, telling).message
        second = pooled[0].result()
        assert second.candidate.scratch != first.candidate.scratch
        psutil.Process(second.candidate._pid).kill()
        eventually(lambda: not second.candidate.is_usable())
        assert evaluate(judge, PLAIN).verdict == "accepted"
        last = pooled[0].result()
    assert not any(
        p.scratch.exists() for pair in (first, second, last) for p in (pair.referee, pair.candidate)
    )


def test_the_wait_for_processes_that_are_still_starting_counts_as_queueing(judge, monkeypatch):
    take, phases = ProcessPool.take, []
    with judge_beside(judge, Settings(), start_ahead=True) as judge, monkeypatch.context() as patch:
        lock = judge._device._lock
        patch.setattr(
            ProcessPool,
            "take",
            lambda self: phases.append(lock._admitted[0].budgets.phase_timer.phase) or take(self),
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
