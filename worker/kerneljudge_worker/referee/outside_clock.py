"""The clock that a submission cannot reach: from revealing a call's inputs until holding its outputs.

The candidate's cues say when to act. A false one can only make the clock run longer or the outputs wrong.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.bell import Cue
from kerneljudge_sandbox.outbox import outbox_slots
from kerneljudge_sandbox.timers import HOST_LEAD_US, GpuTimer
from kerneljudge_worker.referee.hands import Hand
from kerneljudge_worker.referee.protocol import Handling, Reading
from kerneljudge_worker.referee.table import Table

# Longer than a timed call's, so that no host time shows here which the submission's own clock would hide.
_LEAD_S = 4 * HOST_LEAD_US / 1e6
_LOOK_UP_EVERY_S = 0.02
_HANDLING_REPEATS = 7

_Move = tuple[torch.Tensor, torch.Tensor]
"""From the first to the second."""


@dataclass(frozen=True)
class Served:
    reading: Reading
    outputs: list[torch.Tensor]
    """As bytes, and as they were when the clock stopped."""


class _Interrupted(Exception):
    pass


class OutsideClock:
    def __init__(self, timer: GpuTimer, table: Table) -> None:
        self._timer = timer
        self._table = table

    def serve(self, hands: list[Hand], interrupted: Callable[[], bool]) -> list[Served]:
        """As many of the calls as the candidate makes before it says that it has finished."""
        served: list[Served] = []
        try:
            for number, hand in enumerate(hands, 1):
                served.append(self._serve(number, hand, interrupted))
        except _Interrupted:
            pass
        return served

    def time_handling(self, hand: Hand) -> Handling:
        inputs, outputs = self._input_moves(hand), self._output_moves(hand, _blanks(hand), placed=False)
        large = outbox_slots(hand.call.outputs)

        def handle() -> None:
            self._reveal(inputs)
            self._move(outputs)

        return Handling(
            total_us=_median_us(handle),
            small_copy_us=self._copy_us([move for n, move in enumerate(outputs) if n not in large]),
            large_copy_us=self._copy_us([move for n, move in enumerate(outputs) if n in large]),
        )

    def _serve(self, number: int, hand: Hand, interrupted: Callable[[], bool]) -> Served:
        bell, held = self._table.bell, _blanks(hand)
        inputs = self._input_moves(hand)
        outputs = {placed: self._output_moves(hand, held, placed=placed) for placed in (True, False)}
        self._await(Cue.STARTED, number, interrupted)
        deadline = time.perf_counter() + _LEAD_S
        while not bell.has_rung(Cue.QUEUED, number) and time.perf_counter() < deadline:
            os.sched_yield()
        started = time.perf_counter()
        self._reveal(inputs)
        bell.ring(Cue.GATE, number)
        self._await(Cue.FINISHED, number, interrupted)
        copied = bell.has_rung(Cue.COPIED, number)
        self._move(outputs[not copied])
        return Served(Reading(elapsed_us=(time.perf_counter() - started) * 1e6, copied=copied), held)

    def _await(self, cue: Cue, number: int, interrupted: Callable[[], bool]) -> None:
        bell, look_up = self._table.bell, time.perf_counter() + _LOOK_UP_EVERY_S
        while not bell.has_rung(cue, number):
            if time.perf_counter() > look_up:
                if interrupted() and not bell.has_rung(cue, number):
                    raise _Interrupted
                look_up = time.perf_counter() + _LOOK_UP_EVERY_S
            os.sched_yield()

    def _reveal(self, moves: list[_Move]) -> None:
        _carry(moves)
        self._timer.flush_cache()
        self._timer.synchronise()

    def _move(self, moves: list[_Move]) -> None:
        _carry(moves)
        self._timer.synchronise()

    def _copy_us(self, moves: list[_Move]) -> float:
        return _median_us(lambda: self._move(moves)) if moves else 0

    def _input_moves(self, hand: Hand) -> list[_Move]:
        places = [self._table.arena.bytes_of(slot) for slot in hand.call.inputs]
        return [_in_words(data, place) for data, place in zip(hand.inputs, places, strict=True)]

    def _output_moves(self, hand: Hand, held: list[torch.Tensor], *, placed: bool) -> list[_Move]:
        table = self._table
        large = table.in_outbox(hand) if placed else {}
        return [
            _in_words(table.outbox.bytes_of(large[n]) if n in large else table.arena.bytes_of(slot), held[n])
            for n, slot in enumerate(hand.call.outputs)
        ]


def _blanks(hand: Hand) -> list[torch.Tensor]:
    return [torch.empty(slot.size_bytes, dtype=torch.uint8, device="cuda") for slot in hand.call.outputs]


def _in_words(source: torch.Tensor, target: torch.Tensor) -> _Move:
    bits = source.data_ptr() | target.data_ptr() | len(source) | (not len(source))
    dtype = next(word for word in (torch.int32, torch.int16, torch.uint8) if bits % word.itemsize == 0)
    return source.view(dtype), target.view(dtype)


def _carry(moves: Iterable[_Move]) -> None:
    """By a kernel: a copy engine would leave the GPU's cores to the candidate meanwhile."""
    for source, target in moves:
        torch.bitwise_or(source, 0, out=target)


def _median_us(step: Callable[[], None]) -> float:
    times_us = []
    for _ in range(_HANDLING_REPEATS):
        started = time.perf_counter()
        step()
        times_us.append((time.perf_counter() - started) * 1e6)
    return statistics.median(times_us)
