"""The referee's part in a round of timed calls on a GPU: revealing inputs and collecting outputs."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kerneljudge_sandbox.ipc.call_spec import Pass
from kerneljudge_sandbox.referee.chunks import as_words
from kerneljudge_sandbox.referee.expected_call import ExpectedCall
from kerneljudge_sandbox.referee.shared_buffers import SharedBuffers
from kerneljudge_sandbox.runtime.timing.clock import CallAbandoned, Clock, Copy, TimedPass
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag


@dataclass(frozen=True)
class TimedCall:
    """One call that the clock has timed."""

    readings_us: list[float]
    """The reading for each pass."""
    outputs: list[torch.Tensor]
    """The outputs' bytes, as they were when the clock stopped."""
    changed_input: int | None
    """The index of an input that the call has changed and may not, if there is one."""


class TimedRound:
    """A round of calls that all have their inputs at the same addresses. Making one takes its memory."""

    def __init__(self, calls: list[ExpectedCall], buffers: SharedBuffers, clock: Clock) -> None:
        self._calls = calls
        self._buffers = buffers
        self._clock = clock
        self._outputs = [
            [torch.empty(slot.size_bytes, dtype=torch.uint8, device="cuda") for slot in call.spec.outputs]
            for call in calls
        ]

    def run(self) -> list[TimedCall]:
        """Time the calls in turn. The list is short if the candidate has not made them all as it should."""
        timed, passes = [], len(self._calls[0].spec.passes)
        try:
            for number, (call, outputs) in enumerate(zip(self._calls, self._outputs, strict=True)):
                timed.append(self._time_call(1 + number * passes, call, outputs))
        except CallAbandoned:
            self._clock.release_all(passes * len(self._calls))
        return timed

    def _time_call(self, first: int, call: ExpectedCall, outputs: list[torch.Tensor]) -> TimedCall:
        inputs = [
            Copy(*as_words(data, self._buffers.bytes_at(slot.offset, slot.size_bytes)))
            for data, slot in zip(call.inputs, call.spec.inputs, strict=True)
        ]
        read_positions = functools.partial(self._clock.flags.read_positions, len(outputs))
        expected = self._buffers.expected_positions(call.spec.outputs)

        def timed_pass(part: Pass) -> TimedPass:
            targets = outputs[part.outputs]
            return TimedPass(
                inputs[part.inputs],
                lambda: self._copies(read_positions()[part.outputs], targets),
                list(self._copies(expected[part.outputs], targets)),
            )

        readings_us = self._clock.read(first, list(map(timed_pass, call.spec.passes)))
        self._buffers.record_positions(call.spec.outputs, read_positions())
        changed_input = self._buffers.changed_input(call)  # Before the next call's inputs replace these.
        self._clock.flags.set(Flag.COLLECTED, first + len(readings_us) - 1)
        return TimedCall(readings_us, outputs, changed_input)

    def _copies(self, positions: list[int], outputs: list[torch.Tensor]) -> Iterator[Copy]:
        for position, target in zip(positions, outputs, strict=False):
            source = self._buffers.bytes_at(position, len(target))
            if len(source) != len(target):
                raise CallAbandoned
            yield Copy(*as_words(source, target))
