"""The outside clock, which times a call from the referee's process, where a submission cannot reach it.

It runs from revealing the call's inputs until the referee has a copy of its outputs. The candidate's sync
flags say when to act. A false flag can only make the time longer or the outputs wrong.
"""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.ipc.referee_messages import ClockReading, RefereeOverhead
from kerneljudge_sandbox.referee.chunks import as_words
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda
from kerneljudge_sandbox.runtime.output_pool import pool_slots
from kerneljudge_sandbox.runtime.sync_flags import Flag
from kerneljudge_sandbox.runtime.timers import HOST_LEAD_US, GpuTimer

# How long to wait for the call to be queued. Revealing the inputs adds 0.5 ms or more, so no host time shows
# here which a timed call would hide.
_LEAD_S = HOST_LEAD_US / 1e6
_INTERRUPT_CHECK_S = 0.02
_QUEUEING_US = 300
_HANDLING_REPEATS = 5

_Copy = tuple[torch.Tensor, torch.Tensor]
"""A copy to be made: its source and its target."""


@dataclass(frozen=True)
class ClockedCall:
    """One call that the outside clock has timed."""

    reading: ClockReading
    outputs: list[torch.Tensor]
    """The outputs' bytes, as they were when the clock stopped."""


class _Interrupted(Exception):
    """The worker has sent another instruction, so the candidate will set no more flags."""


class OutsideClock:
    """The referee's clock for a candidate's calls.

    It reads the GPU's timer, through its own context's events.
    """

    def __init__(self, timer: GpuTimer, buffers: SharedBuffers) -> None:
        self._timer = timer
        self._buffers = buffers
        self._start, self._revealed, self._end = (checked(cuda.cuEventCreate(0)) for _ in range(3))

    def clock_calls(self, calls: list[ExpectedCall], interrupted: Callable[[], bool]) -> list[ClockedCall]:
        """Time the calls in turn. Stops early if `interrupted` says that the candidate has finished."""
        clocked: list[ClockedCall] = []
        with contextlib.suppress(_Interrupted):
            for number, call in enumerate(calls, 1):
                clocked.append(self._clock_call(number, call, interrupted))
        return clocked

    def spot_check(self, calls: int, interrupted: Callable[[], bool]) -> list[float]:
        """A lower bound on each timed call's time, from its timer flags and the host's clock.

        If the referee loses its core, that can only shorten these times.
        """
        spot_check_us: list[float] = []
        with contextlib.suppress(_Interrupted):
            for number in range(1, calls + 1):
                self._await(Flag.TIMER_STARTING, number, interrupted)
                started = time.perf_counter()
                self._await(Flag.TIMER_STOPPED, number, interrupted)
                spot_check_us.append(max(self._buffers.sync_flags.last_seen_unset - started, 0) * 1e6)
        return spot_check_us

    def time_handling(self, call: ExpectedCall) -> RefereeOverhead:
        """Time the referee's own steps in an audit of the call."""
        inputs, outputs = (
            self._input_copies(call),
            self._output_copies(call, _empty_outputs(call), placed=False),
        )
        large = pool_slots(call.spec.outputs)
        total_us, revealing_us = self._time_without_candidate(inputs, outputs)

        def copy_us(copies: list[_Copy]) -> float:
            with_copy_us, without_us = self._time_without_candidate([], copies) if copies else (0, 0)
            return max(with_copy_us - without_us, 0)

        return RefereeOverhead(
            total_us=total_us,
            revealing_us=revealing_us,
            small_copy_us=copy_us([copy for n, copy in enumerate(outputs) if n not in large]),
            large_copy_us=copy_us([copy for n, copy in enumerate(outputs) if n in large]),
        )

    def _clock_call(self, number: int, call: ExpectedCall, interrupted: Callable[[], bool]) -> ClockedCall:
        sync_flags, held = self._buffers.sync_flags, _empty_outputs(call)
        inputs = self._input_copies(call)
        outputs = {placed: self._output_copies(call, held, placed=placed) for placed in (True, False)}
        self._await(Flag.STARTED, number, interrupted)
        queued = sync_flags.wait_for(Flag.QUEUED, number, _LEAD_S)
        sync_flags.last_seen_unset = time.perf_counter()
        self._reveal(inputs, number)
        self._await(Flag.FINISHED, number, interrupted)
        copied = sync_flags.is_set(Flag.COPIED, number)
        self._collect(outputs[not copied])
        answering_us = (time.perf_counter() - sync_flags.last_seen_unset) * 1e6
        elapsed_us, revealing_us = self._read()
        sync_flags.set(Flag.COLLECTED, number)
        reading = ClockReading(
            elapsed_us=elapsed_us,
            revealing_us=revealing_us,
            answering_us=answering_us,
            queued=queued,
            copied=copied,
        )
        return ClockedCall(reading, held)

    def _await(self, flag: Flag, number: int, interrupted: Callable[[], bool]) -> None:
        while not self._buffers.sync_flags.wait_for(flag, number, _INTERRUPT_CHECK_S):
            if interrupted() and not self._buffers.sync_flags.is_set(flag, number):
                raise _Interrupted

    def _reveal(self, inputs: list[_Copy], number: int) -> None:
        """Start the clock, copy the inputs into the arena, flush the cache, and let the call's work start."""
        self._timer.delay(_QUEUEING_US)  # Any gap in our own work would give the GPU to the candidate.
        checked(cuda.cuEventRecord(self._start, self._timer.stream))
        _run_copies(inputs)
        self._timer.flush_cache()
        self._buffers.sync_flags.set_on_stream(self._timer.stream, Flag.GATE, number)
        checked(cuda.cuEventRecord(self._revealed, self._timer.stream))

    def _collect(self, outputs: list[_Copy]) -> None:
        """Copy the outputs, and stop the clock."""
        _run_copies(outputs)
        checked(cuda.cuEventRecord(self._end, self._timer.stream))

    def _read(self) -> tuple[float, float]:
        """The total time, and the time until the inputs were revealed, in µs."""
        self._timer.synchronise()
        total_ms, revealing_ms = (
            checked(cuda.cuEventElapsedTime(self._start, event)) for event in (self._end, self._revealed)
        )
        return 1000 * total_ms, 1000 * revealing_ms

    def _time_without_candidate(self, inputs: list[_Copy], outputs: list[_Copy]) -> tuple[float, float]:
        """The median of a few readings with no call between revealing and collecting."""
        times_us = []
        for _ in range(_HANDLING_REPEATS):
            self._reveal(inputs, 0)
            self._collect(outputs)
            times_us.append(self._read())
        return sorted(times_us)[_HANDLING_REPEATS // 2]

    def _input_copies(self, call: ExpectedCall) -> list[_Copy]:
        places = [self._buffers.arena.bytes_of(slot) for slot in call.spec.inputs]
        return [as_words(data, place) for data, place in zip(call.inputs, places, strict=True)]

    def _output_copies(self, call: ExpectedCall, held: list[torch.Tensor], *, placed: bool) -> list[_Copy]:
        """The copies that collect a call's outputs.

        With `placed`, the large ones come from the output pool.
        """
        buffers = self._buffers
        large = buffers.slots_in_pool(call) if placed else {}
        return [
            as_words(
                buffers.pool_memory.bytes_of(large[n]) if n in large else buffers.arena.bytes_of(slot),
                held[n],
            )
            for n, slot in enumerate(call.spec.outputs)
        ]


def _empty_outputs(call: ExpectedCall) -> list[torch.Tensor]:
    return [torch.empty(slot.size_bytes, dtype=torch.uint8, device="cuda") for slot in call.spec.outputs]


def _run_copies(copies: Iterable[_Copy]) -> None:
    """Make the copies with a kernel. A copy engine would leave the GPU's cores to the candidate meanwhile."""
    for source, target in copies:
        torch.bitwise_or(source, 0, out=target)
