"""Several evaluations on one device: they overlap, timing has it alone, and company is nobody's verdict."""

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
from kerneljudge_worker.timing.measure import Timing
from tests.support.harness import evaluate, evaluate_named, eventually, serving
from tests.support.kernels import PLAIN, RELU, building, declared, reference, submission
from tests.support.shortcuts import judge_beside


def clock(abandon=None):
    return TimeBudgets(60, Settings(), abandon or threading.Event())


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_whoever_holds_it_sole_is_alone_and_everybody_gets_a_turn(pool):
    lease, holding, seen = DeviceLock(100), {}, []

    def device_handle(seed):
        choose = random.Random(seed)
        for _ in range(10):
            with lease.admit(memory := choose.choice([10, 30, 500]), clock()) as mine:
                for hold in choose.choices(["turnover", "shared", "timing", "sole", None], k=5):
                    mine.hold(hold)
                    holding[seed] = hold, min(memory, 100)
                    time.sleep(0.001)
                    seen.append(list(holding.copy().values()))
                    del holding[seed]

    list(pool.map(device_handle, range(8)))
    holds = [[hold for hold, _ in moment if hold] for moment in seen]
    assert all(moment == ["sole"] for moment in holds if "sole" in moment)
    assert all(moment.count("turnover") == len(moment) - 1 for moment in holds if "timing" in moment)
    assert ["shared", "shared"] in holds
    assert max(sum(memory for _, memory in moment) for moment in seen) == 100


def test_new_sharers_wait_for_whoever_waits_to_time_and_then_go_together(pool):
    lease = DeviceLock(100)
    with contextlib.ExitStack() as stack:
        first, timing, *late = (stack.enter_context(lease.admit(1, clock())) for _ in range(4))
        first.hold("shared")
        granted = pool.submit(timing.hold, "sole")
        eventually(lambda: timing in lease._waiting)
        sharing = [pool.submit(device_handle.hold, "shared") for device_handle in late]
        eventually(lambda: len(lease._waiting) == 3)
        first.hold(None)
        granted.result()
        assert [device_handle.held for device_handle in late] == [None, None]
        timing.hold(None)
        assert [
            future.result() or device_handle.held for future, device_handle in zip(sharing, late, strict=True)
        ] == ["shared"] * 2


def test_an_overdue_turn_stops_the_turnover_and_others_use_the_device_until_that_has_died_down(pool):
    lease = DeviceLock(100)
    with contextlib.ExitStack() as stack:
        starting, long, short, late = (stack.enter_context(lease.admit(1, clock())) for _ in range(4))
        starting.hold("turnover")
        granted = pool.submit(long.hold, "sole")
        eventually(lambda: long in lease._waiting)
        short.hold("timing")
        short.hold(None)
        resumed = pool.submit(late.hold, "turnover")
        eventually(lambda: late in lease._waiting)
        starting.hold(None)
        granted.result()
        assert (long.held, late.held) == ("sole", None)
        long.hold(None)
        resumed.result()
        assert late.held == "turnover"


@pytest.mark.parametrize("memory", [1, 100], ids=["for the device", "for memory"])
def test_a_cancelled_evaluation_stops_waiting_and_blocks_nobody(memory):
    lease, abandon = DeviceLock(100), threading.Event()
    abandon.set()
    with lease.admit(1, clock()) as first:
        first.hold("shared")
        with pytest.raises(Abandoned), lease.admit(memory, clock(abandon)) as second:
            second.hold("sole")
        with lease.admit(1, clock()) as third:
            third.hold("shared")
            assert first.had_company


@pytest.fixture(scope="module")
def shared(judge):
    with judge_beside(judge, Settings(concurrency=3)) as shared:
        yield shared


@contextlib.contextmanager
def company(judge, pool):
    """Another evaluation, which stays in its build until it is told to go on."""
    builds, has_come, go_on = judge._host.builds, threading.Event(), threading.Event()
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
    with company(shared, pool):
        result = evaluate(shared, PLAIN, mode="score", timeout_s=4)
    assert result.time_us, result.message


@pytest.mark.parametrize("rows", [33, 7], ids=["in a public case", "in a hidden one"])
def test_a_submission_is_timed_while_triton_compiles_for_another(shared, pool, rows):
    sign = Settings().support_dir / f"compiled-{random.random()}"
    slow = f"""
    import inspect, triton
    hooks = inspect.getclosurevars(triton.compile).nonlocals["self"]
    def compile_kernel(_):
        while not os.path.exists("{sign}"): time.sleep(0.01)
        raise SyntaxError
    """
    source = submission(
        f"if len(x) == {rows}: hooks._on_the_build_clock(compile_kernel)(0)\nreturn x.relu()", slow
    )
    problem = reference(inputs="[torch.randn(rows)]").replace("get_inputs()", "get_inputs(rows=33)")
    problem = declared(problem, 'hidden_cases=[HiddenCase(label="odd", parameters={"rows": 7})]')
    compiling = pool.submit(evaluate_named, shared, source, problem, require_own_kernel=False, timeout_s=4)
    try:
        eventually(lambda: any(t.clock.phase_timer.phase == "build" for t in shared._device._lease._tenants))
        assert evaluate(shared, PLAIN, mode="score", timeout_s=4).time_us
        assert not compiling.done()
    finally:
        sign.touch()
        verdict = compiling.result().verdict
        sign.unlink()
    assert verdict == "compile_error"


def test_nobody_runs_while_another_is_timed(shared, pool):
    time_case, others = Timing.time, []

    def noting(timing, *arguments):
        lease = shared._device._lease
        others.append(
            [
                device_handle.held
                for device_handle in lease._tenants
                if device_handle is not timing._rounds.device_handle
            ]
        )
        return time_case(timing, *arguments)

    with mock.patch.object(Timing, "time", noting):
        results = list(pool.map(lambda _: evaluate(shared, PLAIN, mode="score", timeout_s=4), range(3)))
    assert [result.verdict for result in results] == ["accepted"] * 3
    assert others[0] == [None, None]
    assert not any(map(any, others))
    assert max(result.phases.queue_s for result in results) > 0


def test_a_referee_is_frozen_while_its_submission_is_being_built(shared, pool):
    with company(shared, pool):
        (device_handle,) = shared._device._lease._tenants
        assert psutil.Process(device_handle.referee._pid).status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (submission("if crowded(): time.sleep(9)\nreturn x.relu()", "CROWDED"), RELU),
        (submission("if crowded(): raise MemoryError\nreturn x.relu()", "CROWDED"), RELU),
        (PLAIN, reference("if crowded(): raise MemoryError\n        return x.relu()") + "CROWDED"),
    ],
    ids=["time", "memory", "the reference's memory"],
)
def test_running_out_beside_others_is_tried_again_alone(shared, pool, caplog, source, problem):
    caplog.set_level("INFO")
    sign = Settings().support_dir / f"crowded-{random.random()}"  # One of the few places that it can see.
    looking = f"import os\ndef crowded(): return os.path.exists('{sign}')\n"
    with company(shared, pool):
        sign.touch()
        try:
            texts = (text.replace("CROWDED", looking) for text in (source, problem))
            retried = pool.submit(evaluate, shared, *texts, timeout_s=2)
            eventually(lambda: "again, alone" in caplog.text)
        finally:
            sign.unlink()
        assert not retried.done()
    assert retried.result().verdict == "accepted", retried.result().message


def test_a_wrong_answer_beside_others_is_not_tried_again(shared, pool):
    with company(shared, pool):
        assert evaluate(shared, submission("return x")).verdict == "wrong_answer"


def test_a_problem_that_proved_large_is_admitted_alone_the_next_time(shared, pool):
    large = RELU + "# large"
    shared._device.note_needs(large, psutil.virtual_memory().total)
    with company(shared, pool):
        waiting = pool.submit(evaluate, shared, PLAIN, large)
        eventually(lambda: shared._device._lease._arriving)
    assert waiting.result().verdict == "accepted"


def test_processes_are_started_ahead_used_once_and_replaced_if_they_have_died(judge):
    with judge_beside(judge, Settings(), start_ahead=True) as judge:
        spares, telling = judge._device._spares._pairs, submission("raise ValueError(os.getcwd()[::-1])")
        first = spares[0].result()
        assert str(first.candidate.scratch)[::-1] in evaluate(judge, telling).message
        second = spares[0].result()
        assert second.candidate.scratch != first.candidate.scratch
        psutil.Process(second.candidate._pid).kill()
        eventually(lambda: not second.candidate.is_usable())
        assert evaluate(judge, PLAIN).verdict == "accepted"
        last = spares[0].result()
    assert not any(
        p.scratch.exists() for pair in (first, second, last) for p in (pair.referee, pair.candidate)
    )


def test_the_wait_for_processes_that_are_still_starting_counts_as_queueing(judge, monkeypatch):
    take, phases = ProcessPool.take, []
    with judge_beside(judge, Settings(), start_ahead=True) as judge, monkeypatch.context() as patch:
        lease = judge._device._lease
        patch.setattr(
            ProcessPool,
            "take",
            lambda self: phases.append(lease._tenants[0].clock.phase_timer.phase) or take(self),
        )
        assert evaluate(judge, PLAIN).verdict == "accepted"
    assert phases == ["queue"]


def test_a_worker_takes_as_many_jobs_as_its_concurrency(tmp_path):
    with serving(tmp_path, KERNELJUDGE_CONCURRENCY="2") as (_, client):
        sources = (submission(f"time.sleep(6{number})") for number in range(3))
        ids = [client.submit(SubmissionRequest(source=s, reference=RELU, mode="verify")).id for s in sources]
        eventually(lambda: sorted(client.get(id).status for id in ids) == ["queued", "running", "running"])
        for id in ids:
            client.cancel(id)
