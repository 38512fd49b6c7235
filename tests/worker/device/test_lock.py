"""The device lock: which modes overlap, who is paused, and who goes first."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.exceptions import Abandoned, Refusal
from tests.support.harness import eventually

TURNS = {"timing", "exclusive"}


class StandInProcess:
    is_running = False

    def thaw(self):
        self.is_running = True

    def pause(self):
        self.is_running = False

    freeze = pause


def budgets(abandon=None):
    return TimeBudgets(60, Settings(), abandon or threading.Event())


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def lock():
    return DeviceLock(100)


@pytest.fixture
def handles(lock):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(lock.admit(1, budgets())) for _ in range(4)]


def test_no_other_process_runs_during_a_turn_and_every_evaluation_gets_its_turns(lock, pool):
    present, seen = {}, []

    def hold_at_random(seed):
        choose = random.Random(seed)
        for _ in range(10):
            with lock.admit(choose.choice([10, 30, 500]), budgets()) as mine:
                mine.hold("shared")
                mine.attach(process := StandInProcess())
                present[seed] = mine, process
                for mode in choose.choices(["startup", "shared", *sorted(TURNS), None], k=5):
                    mine.hold(mode)
                    time.sleep(0.001)
                    with lock.mutex:
                        seen.append([(h.held, p.is_running, h.memory_bytes) for h, p in [*present.values()]])
                del present[seed]

    list(pool.map(hold_at_random, range(8)))
    for moment in seen:
        modes, running = [mode for mode, *_ in moment], [mode for mode, runs, _ in moment if runs]
        turns = [mode for mode in modes if mode in TURNS]
        assert len(turns) <= 1
        assert running == (turns or [mode for mode in modes if mode == "shared"])
        assert not {"exclusive", "startup"} <= set(modes)
    assert any([mode for mode, *_ in moment].count("shared") > 1 for moment in seen)
    assert max(sum(memory for *_, memory in moment) for moment in seen) == 100


def test_a_turn_waits_for_no_shared_holder_who_is_charged_nothing_for_it(handles):
    slow, timed, *_ = handles
    slow.hold("shared")
    slow.attach(process := StandInProcess())
    with slow.budgets.charging(slow.budgets.running):
        timed.hold("exclusive")
        slow.budgets.check()
        left_s = slow.budgets.running.left_s
        slow.budgets.check()
        assert (process.is_running, slow.budgets.running.left_s) == (False, left_s)
        timed.hold("shared")
        slow.budgets.check()
        assert (process.is_running, slow.budgets.running.left_s < left_s) == (True, True)


def test_a_waiting_exclusive_turn_blocks_new_startups_while_other_modes_go_on(lock, handles, pool):
    starting, long, short, late = handles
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


@pytest.mark.parametrize(
    "hold_up",
    [lambda handle, on: handle.postpone_turns(1000 * on), lambda handle, on: handle.set_long_call(on)],
    ids=["postponed", "a long call"],
)
def test_while_nobody_can_be_timed_all_else_goes_on(lock, handles, pool, hold_up):
    busy, waiting, starting, _ = handles
    busy.hold("shared")
    hold_up(busy, True)
    granted = pool.submit(waiting.hold, "exclusive")
    eventually(lambda: waiting in lock._waiting)
    starting.hold("startup")
    starting.hold(None)
    assert (busy.may_run, waiting.held) == (True, None)
    hold_up(busy, False)
    granted.result()


def test_long_calls_that_overlap_do_not_starve_a_turn(lock, handles, pool):
    first, second, waiting, _ = handles
    for slow in (first, second):
        slow.hold("shared")
        slow.set_long_call(True)
    granted = pool.submit(waiting.hold, "timing")
    eventually(lambda: waiting in lock._waiting)
    first.set_long_call(False)
    next_call = pool.submit(first.attach, process := StandInProcess())
    eventually(lambda: first.budgets.phase_timer.phase == "queue")
    second.set_long_call(False)
    granted.result()
    assert not process.is_running
    waiting.hold(None)
    next_call.result()


@pytest.mark.parametrize("memory", [80, 100], ids=["large", "alone"])
def test_one_that_waits_for_a_slow_neighbour_holds_nobody_up_and_is_not_starved(lock, pool, memory):
    admitted = []

    def evaluate(name, memory):
        with lock.admit(memory, budgets()):
            admitted.append(name)

    with contextlib.ExitStack() as slow:
        slow.enter_context(lock.admit(30, budgets()))
        waiting = pool.submit(evaluate, "waiting", memory)
        eventually(lambda: len(lock._arrived) == 2)
        pool.submit(evaluate, "passing", 30).result(timeout=10)
        with lock.admit(30, budgets()):
            slow.close()
            late = pool.submit(evaluate, "late", 30)
            eventually(lambda: len(lock._arrived) == 3 or late.done())
    waiting.result(), late.result()
    assert admitted == ["passing", "waiting", "late"]


@pytest.mark.parametrize("memory", [1, 100], ids=["for the device", "for memory"])
def test_a_cancelled_evaluation_stops_waiting_and_blocks_nobody(lock, memory):
    abandon = threading.Event()
    abandon.set()
    with lock.admit(1, budgets()) as first:
        first.hold("timing")
        with pytest.raises(Abandoned), lock.admit(memory, budgets(abandon)) as second:
            second.hold("exclusive")
        with lock.admit(1, budgets()) as third:
            third.hold("startup")
            assert first.was_shared


def test_time_that_others_may_have_taken_is_not_charged():
    class Clock:
        active_s = 0

    mine = TimeBudgets(1, Settings(), threading.Event(), Clock())
    mine.speed = lambda: 0.25
    with mine.charging(mine.running):
        for _ in range(8):
            Clock.active_s += 0.5
            mine.check()
        Clock.active_s += 0.5
        with pytest.raises(Refusal):
            mine.check()
