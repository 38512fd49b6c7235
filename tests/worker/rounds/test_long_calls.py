"""Whose call is ended when the GPU stays busy, against a stand-in for the clock."""

import contextlib
import threading

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceLock
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.phase_timer import PhaseTimer
from kerneljudge_worker.rounds.long_calls import LongCallGuard

STEP_S = 0.25


class SetClock(PhaseTimer):
    active_s = 0


def ended_after_s(*, every_s=None, report=LongCallGuard.record_progress, busy_share=1, other_users=0):
    """Return when a call with a limit of 6 s is ended, or None if it lasts for a minute."""
    lock, clock = DeviceLock(100), SetClock()
    lock.gpu_busy_share = busy_share
    with contextlib.ExitStack() as stack:
        budgets = TimeBudgets(120, Settings(), threading.Event(), clock)
        handles = [stack.enter_context(lock.admit(1, budgets)) for _ in range(1 + other_users)]
        for handle in handles:
            handle.hold("shared")
            handle.uses_gpu = True
        guard = LongCallGuard(handles[0], 6)
        while clock.active_s < 60:
            clock.active_s += STEP_S
            try:
                guard.check()
            except Refusal as refusal:
                ending = refusal.verdict, lock.has_long_call
                break
            if every_s and clock.active_s % every_s == 0:
                report(guard)
        else:
            return None
    assert ending == ("timeout", True)
    return clock.active_s


@pytest.mark.parametrize(
    ("options", "expected_s"),
    [
        ({}, 6.25),
        ({"every_s": 4}, 6.25),
        ({"other_users": 1}, 12.25),
        ({"every_s": 0.5}, None),
        ({"busy_share": 0.2}, None),
        ({"every_s": 4, "report": lambda guard: guard.record_compiling(False)}, None),
        ({"every_s": 1, "report": lambda guard: guard.record_compiling(True)}, None),
    ],
    ids=[
        "one kernel",
        "several",
        "on half of the GPU",
        "slow on the host beside another's kernel",
        "stuck in native code",
        "autotuning",
        "compiling",
    ],
)
def test_a_call_is_ended_once_its_own_work_has_had_its_share_of_the_time(options, expected_s):
    assert ended_after_s(**options) == expected_s
