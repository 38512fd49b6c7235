"""The clock that a submission cannot reach: from revealing a call's inputs until holding its outputs.

The candidate's cues say when to act. A false one can only make the clock run longer or the outputs wrong.
"""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.ipc.referee_messages import Handling, Reading
from kerneljudge_sandbox.referee.chunks import in_words
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.output_pool import outbox_slots
from kerneljudge_sandbox.runtime.sync_flags import Flag
from kerneljudge_sandbox.runtime.timers import HOST_LEAD_US, GpuTimer

# Revealing the inputs adds 0.5 ms or more, so no host time shows here which a timed call would hide.
_LEAD_S = HOST_LEAD_US / 1e6
_LOOK_UP_EVERY_S = 0.02
_QUEUEING_US = 300
_HANDLING_REPEATS = 5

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
    """It reads the GPU's own timer, through events in the referee's context."""

    def __init__(self, timer: GpuTimer, table: SharedBuffers) -> None:
        self._timer = timer
        self._table = table
        self._start, self._revealed, self._end = (checked(cuda.cuEventCreate(0)) for _ in range(3))

    def serve(self, hands: list[ExpectedCall], interrupted: Callable[[], bool]) -> list[Served]:
        """As many of the calls as the candidate makes before it says that it has finished."""
        served: list[Served] = []
        with contextlib.suppress(_Interrupted):
            for number, hand in enumerate(hands, 1):
                served.append(self._serve(number, hand, interrupted))
        return served

    def listen(self, calls: int, interrupted: Callable[[], bool]) -> list[float]:
        """By the host's clock. Losing the core can only shorten these times."""
        spot_check_us: list[float] = []
        with contextlib.suppress(_Interrupted):
            for number in range(1, calls + 1):
                self._await(Flag.TIMER_STARTING, number, interrupted)
                started = time.perf_counter()
                self._await(Flag.TIMER_STOPPED, number, interrupted)
                spot_check_us.append(max(self._table.bell.last_silent - started, 0) * 1e6)
        return spot_check_us

    def time_handling(self, hand: ExpectedCall) -> Handling:
        inputs, outputs = self._input_moves(hand), self._output_moves(hand, _blanks(hand), placed=False)
        large = outbox_slots(hand.call.outputs)
        total_us, revealing_us = self._alone(inputs, outputs)

        def copy_us(moves: list[_Move]) -> float:
            with_copy_us, without_us = self._alone([], moves) if moves else (0, 0)
            return max(with_copy_us - without_us, 0)

        return Handling(
            total_us=total_us,
            revealing_us=revealing_us,
            small_copy_us=copy_us([move for n, move in enumerate(outputs) if n not in large]),
            large_copy_us=copy_us([move for n, move in enumerate(outputs) if n in large]),
        )

    def _serve(self, number: int, hand: ExpectedCall, interrupted: Callable[[], bool]) -> Served:
        bell, held = self._table.bell, _blanks(hand)
        inputs = self._input_moves(hand)
        outputs = {placed: self._output_moves(hand, held, placed=placed) for placed in (True, False)}
        self._await(Flag.STARTED, number, interrupted)
        queued = bell.await_cue(Flag.QUEUED, number, _LEAD_S)
        bell.last_silent = time.perf_counter()
        self._reveal(inputs, number)
        self._await(Flag.FINISHED, number, interrupted)
        copied = bell.has_rung(Flag.COPIED, number)
        self._take(outputs[not copied])
        answering_us = (time.perf_counter() - bell.last_silent) * 1e6
        elapsed_us, revealing_us = self._read()
        bell.ring(Flag.TAKEN, number)
        reading = Reading(
            elapsed_us=elapsed_us,
            revealing_us=revealing_us,
            answering_us=answering_us,
            queued=queued,
            copied=copied,
        )
        return Served(reading, held)

    def _await(self, cue: Flag, number: int, interrupted: Callable[[], bool]) -> None:
        while not self._table.bell.await_cue(cue, number, _LOOK_UP_EVERY_S):
            if interrupted() and not self._table.bell.has_rung(cue, number):
                raise _Interrupted

    def _reveal(self, inputs: list[_Move], number: int) -> None:
        self._timer.delay(_QUEUEING_US)  # Any gap in our own work would hand the GPU to the candidate.
        checked(cuda.cuEventRecord(self._start, self._timer.stream))
        _carry(inputs)
        self._timer.flush_cache()
        self._table.bell.ring_from(self._timer.stream, Flag.GATE, number)
        checked(cuda.cuEventRecord(self._revealed, self._timer.stream))

    def _take(self, outputs: list[_Move]) -> None:
        _carry(outputs)
        checked(cuda.cuEventRecord(self._end, self._timer.stream))

    def _read(self) -> tuple[float, float]:
        """The time in all, and until the inputs were revealed."""
        self._timer.synchronise()
        total_ms, revealing_ms = (
            checked(cuda.cuEventElapsedTime(self._start, event)) for event in (self._end, self._revealed)
        )
        return 1000 * total_ms, 1000 * revealing_ms

    def _alone(self, inputs: list[_Move], outputs: list[_Move]) -> tuple[float, float]:
        times_us = []
        for _ in range(_HANDLING_REPEATS):
            self._reveal(inputs, 0)
            self._take(outputs)
            times_us.append(self._read())
        return sorted(times_us)[_HANDLING_REPEATS // 2]

    def _input_moves(self, hand: ExpectedCall) -> list[_Move]:
        places = [self._table.arena.bytes_of(slot) for slot in hand.call.inputs]
        return [in_words(data, place) for data, place in zip(hand.inputs, places, strict=True)]

    def _output_moves(self, hand: ExpectedCall, held: list[torch.Tensor], *, placed: bool) -> list[_Move]:
        table = self._table
        large = table.in_outbox(hand) if placed else {}
        return [
            in_words(table.outbox.bytes_of(large[n]) if n in large else table.arena.bytes_of(slot), held[n])
            for n, slot in enumerate(hand.call.outputs)
        ]


def _blanks(hand: ExpectedCall) -> list[torch.Tensor]:
    return [torch.empty(slot.size_bytes, dtype=torch.uint8, device="cuda") for slot in hand.call.outputs]


def _carry(moves: Iterable[_Move]) -> None:
    """By a kernel: a copy engine would leave the GPU's cores to the candidate meanwhile."""
    for source, target in moves:
        torch.bitwise_or(source, 0, out=target)
