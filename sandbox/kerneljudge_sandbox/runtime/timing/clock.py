"""The clock, which times a call that another process makes. That process cannot reach it.

A GPU runs the kernels of one context at a time. So from the first byte of the inputs until the last byte of
the outputs is copied, whatever time was not spent on our own kernels was the other process's. The clock
queues its own work as short steps, with an event after each. A reading is the step in which it waits for the
call, plus any other step that was interrupted. A false flag can only make a reading longer or the outputs
wrong.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch

from kerneljudge_sandbox.runtime.cuda_driver import checked, cuda, peak_bytes_per_us
from kerneljudge_sandbox.runtime.timing.gpu_stream import HOST_LEAD_US, GpuStream
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag, SyncFlags

_STEP_US = 25  # At the memory's peak rate.
# A step has been interrupted if it takes this much longer. Two context switches add more to any step.
_INTERRUPTED_FACTOR = 4
_INTERRUPTED_US = 50
_QUEUEING_US = 150
_QUEUEING_US_PER_COPY = 20
_MAX_QUEUEING_US = 600
_STOP_CHECK_S = 0.02


class Copy(NamedTuple):
    """A copy to be made, between two flat tensors of one integer type."""

    source: torch.Tensor
    target: torch.Tensor


class TimedPass(NamedTuple):
    """The copies before and after one pass of a call."""

    inputs: list[Copy]
    """Those that put its inputs in place."""
    outputs: Callable[[], Iterable[Copy]]
    """Gives those that collect its outputs. It is called when the pass is queued."""
    expected: list[Copy]
    """What `outputs` will probably give, or else empty."""


class CallAbandoned(Exception):
    """The end of a wait for a call that will not be made or finished."""


class Clock:
    """The clock for another process's calls. It reads the GPU's timer, through its own context's events."""

    def __init__(self, stream: GpuStream, should_stop: Callable[[], bool]) -> None:
        self.flags = SyncFlags()
        self._stream = stream
        self._should_stop = should_stop
        self._bytes_per_us = peak_bytes_per_us()
        self._step_bytes = int(_STEP_US * self._bytes_per_us) // 1024 * 1024
        self._flush_parts = stream.flush_buffer.split(self._step_bytes // stream.flush_buffer.itemsize)
        self._events = [checked(cuda.cuEventCreate(0))]
        self._limits_us: list[float] = []
        """For each step of the current call, the time above which it counts."""

    def read(self, first: int, passes: list[TimedPass]) -> list[float]:
        """Time a call, and return the reading in µs for each pass. Each includes two context switches.

        `first` is the number of its first pass. The steps of all passes follow each other with no gap, so
        there is no untimed moment between them. Afterwards set `Flag.COLLECTED`, to let the next call start.
        """
        copies = sum(len(part.inputs) for part in passes)
        queueing_us = min(_QUEUEING_US + _QUEUEING_US_PER_COPY * copies, _MAX_QUEUEING_US) * len(passes)
        inputs, ends = [list(self._steps_of(part.inputs)) for part in passes], [0]
        with self._stream.as_current():
            self._await(lambda: self.flags.is_set(Flag.STARTED, first))
            self.flags.wait_for(Flag.QUEUED, first + len(passes) - 1, len(passes) * HOST_LEAD_US / 1e6)
            self._start(queueing_us)
            for number, (part, steps) in enumerate(zip(passes, inputs, strict=True), first):
                self._copy(steps)
                self._flush_cache()
                self._let_call_run(number)
                self._collect(number, part.outputs, part.expected)
                ends.append(len(self._limits_us))
        counted_us = self._counted_us()
        return [float(sum(counted_us[start:end])) for start, end in itertools.pairwise(ends)]

    def release_all(self, passes: int) -> None:
        """Set every flag for that many passes, so that nothing is left waiting in either process."""
        is_idle = False
        while not is_idle:  # Until then, the steps that are queued may set the gate back.
            is_idle = cuda.cuStreamQuery(self._stream.handle)[0] != cuda.CUresult.CUDA_ERROR_NOT_READY
            for flag in Flag:
                self.flags.set(flag, passes)

    def _start(self, queueing_us: float) -> None:
        cuda.cuCtxResetPersistingL2Cache()  # Persisting lines would outlast the flush. Older GPUs have none.
        self._stream.delay(queueing_us)  # Meanwhile the host queues the steps, so that they have no gaps.
        self._limits_us = []
        checked(cuda.cuEventRecord(self._events[0], self._stream.handle))

    def _copy(self, parts: Iterable[Copy]) -> None:
        """Make the copies with a kernel. A copy engine would leave the GPU's cores to the other process."""
        for source, target in parts:
            torch.bitwise_or(source, 0, out=target)
            self._end_step(self._limit_us(2 * source.nbytes))

    def _flush_cache(self) -> None:
        for part in self._flush_parts:
            part.zero_()
            self._end_step(self._limit_us(part.nbytes))

    def _let_call_run(self, number: int) -> None:
        self.flags.open_gate(self._stream.handle, number)
        self.flags.wait_on_stream(self._stream.handle, Flag.FINISHED, number)
        self._stream.delay(0)  # An event alone could be recorded while the other's kernel is still running.
        self._end_step(limit_us=0)

    def _collect(self, number: int, outputs: Callable[[], Iterable[Copy]], expected: list[Copy]) -> None:
        """Queue the copies of the outputs.

        A call that waits for the GPU says where its outputs are only after its work has finished, and the
        wait for that would be timed. So the expected copies are queued meanwhile. If they turn out to be the
        wrong ones, their time counts, since the other process could have used it.
        """
        if expected and not self.flags.is_set(Flag.QUEUED, number):
            first = len(self._limits_us)
            self._copy(self._steps_of(expected))
            self._await(lambda: self.flags.is_set(Flag.QUEUED, number))
            if _source_addresses(outputs()) == _source_addresses(expected):
                return
            self._limits_us[first:] = [0] * (len(self._limits_us) - first)
        self._await(lambda: self.flags.is_set(Flag.QUEUED, number))
        self._copy(self._steps_of(outputs()))

    def _end_step(self, limit_us: float) -> None:
        self._limits_us.append(limit_us)
        if len(self._events) == len(self._limits_us):
            self._events.append(checked(cuda.cuEventCreate(0)))
        checked(cuda.cuEventRecord(self._events[len(self._limits_us)], self._stream.handle))

    def _counted_us(self) -> list[float]:
        """Wait for the last step, and return the time of each, or 0 for one that does not count."""
        events = self._events[: len(self._limits_us) + 1]
        self._await(lambda: cuda.cuEventQuery(events[-1])[0] != cuda.CUresult.CUDA_ERROR_NOT_READY)
        steps_us = (1000 * checked(cuda.cuEventElapsedTime(*ends)) for ends in itertools.pairwise(events))
        return [us * (us > limit_us) for us, limit_us in zip(steps_us, self._limits_us, strict=True)]

    def _limit_us(self, moved_bytes: int) -> float:
        return _INTERRUPTED_FACTOR * moved_bytes / self._bytes_per_us + _INTERRUPTED_US

    def _steps_of(self, copies: Iterable[Copy]) -> Iterator[Copy]:
        """Split copies into steps. Each is made only when needed, since a delay before the first is timed."""
        for copy in copies:
            length = self._step_bytes // 2 // copy.source.itemsize
            if len(copy.source) <= length:
                yield copy
                continue
            for start in range(0, len(copy.source), length):
                yield Copy(copy.source[start : start + length], copy.target[start : start + length])

    def _await(self, has_happened: Callable[[], bool]) -> None:
        next_check = time.perf_counter() + _STOP_CHECK_S
        while not has_happened():
            if time.perf_counter() > next_check:
                if self._should_stop():
                    raise CallAbandoned
                next_check = time.perf_counter() + _STOP_CHECK_S


def _source_addresses(copies: Iterable[Copy]) -> list[int]:
    return [copy.source.data_ptr() for copy in copies]
