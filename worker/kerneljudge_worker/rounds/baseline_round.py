"""A round of timed calls of a baseline, which the referee makes."""

import time
from functools import partial

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.ipc.baseline_timer_messages import TimeCalls
from kerneljudge_sandbox.ipc.channel import DeadlineCheck
from kerneljudge_sandbox.ipc.referee_messages import BaselineRan, RunBaseline
from kerneljudge_worker.exceptions import Refusal
from kerneljudge_worker.rounds.runner import RoundRunner, Turn

_PATIENCE_S = 10
_PATIENCE_FACTOR = 3
_NAMED_PROBLEM_FACTOR = 100  # Its own baselines can be much slower than its reference.


def run_baseline_round(
    rounds: RoundRunner, name: str | None, calls: int, turn: Turn, reference_us: float = 0
) -> list[float]:
    """Return the readings for calls of a baseline of the current case, or with no name, to calibrate."""
    run, referee = RunBaseline(name=name, calls=calls), rounds.referee
    factor = _PATIENCE_FACTOR if rounds.pair.referee.key.is_inline else _NAMED_PROBLEM_FACTOR
    passes = 1 if name is None else rounds.rules.passes
    with turn():
        deadline = time.monotonic() + _PATIENCE_S + factor * calls * reference_us / 1e6

        def check_deadline(check_timer: DeadlineCheck = lambda: None) -> None:
            check_timer()
            if rounds.device_handle.was_shared and time.monotonic() > deadline:  # All others are paused.
                raise Refusal(Verdict.PROBLEM_ERROR, "A timed call of a baseline took far too long.")

        if rounds.processes.gpu is None:
            readings_us = referee.ask(run, BaselineRan, (), check_deadline).times_us
        else:
            flags = rounds.pair.referee.ready.cleared_sync_flags()
            readings_us = rounds.processes.baseline_timer.time(
                TimeCalls(calls=calls, passes=passes),
                flags,
                lambda check: referee.ask(run, BaselineRan, [flags], partial(check_deadline, check)),
            )
    return referee.one_for_each(readings_us, calls, passes)
