"""The baseline timer: a confined process that times the referee's baselines on a GPU.

A submission is timed from another process, and the context switches in that affect the reading by a few
microseconds. So a baseline is timed from another process too. This one runs only our code, and serves all of
a worker's evaluations. It sees nothing of them but their sync flags. Since it can be trusted, it
also runs the contention probe.
"""

import os

from kerneljudge_sandbox.ipc.baseline_timer_messages import TIMER_INSTRUCTION, CallsTimed, TimeCalls
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE, Done
from kerneljudge_sandbox.ipc.channel import Channel, close_files
from kerneljudge_sandbox.runtime.timing.clock import Clock, TimedPass
from kerneljudge_sandbox.runtime.timing.contention_probe import ContentionProbe
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag, SyncFlags

_MAPPED_FLAGS = 128


def main(channel: Channel) -> None:
    channel.receive(SET_UP_DEVICE)
    stream = GpuStream()
    clock, probe = Clock(stream, should_stop=channel.has_message), ContentionProbe(stream)
    mapped: dict[int, SyncFlags] = {}
    channel.send(Done())
    while True:
        received = channel.receive_with_files(TIMER_INSTRUCTION)
        if not isinstance(received.message, TimeCalls):
            channel.send(probe.measure())
            continue
        clock.flags = _open_flags(mapped, *received.files)
        close_files(received.files)
        readings_us: list[float] = []
        passes = [TimedPass(inputs=[], outputs=list, expected=[])] * received.message.passes
        for _ in range(received.message.calls):
            readings_us += clock.read(len(readings_us) + 1, passes)
            clock.flags.set(Flag.COLLECTED, len(readings_us))
        channel.send(CallsTimed(readings_us=readings_us))


def _open_flags(mapped: dict[int, SyncFlags], file: int) -> SyncFlags:
    """A referee's flags. The latest stay mapped, since mapping waits for the driver while processes start."""
    inode = os.fstat(file).st_ino
    flags = mapped.pop(inode, None)
    if flags is None:
        flags = SyncFlags() if len(mapped) < _MAPPED_FLAGS else mapped.pop(next(iter(mapped)))
        flags.open(file)
    mapped[inode] = flags
    return flags
