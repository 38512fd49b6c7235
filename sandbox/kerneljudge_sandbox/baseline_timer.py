"""The baseline timer: a confined process that times the referee's baselines on a GPU.

A submission is timed from another process, and the context switches in that affect the reading by a few
microseconds. So a baseline is timed from another process too. This one runs only our code, and serves all of
a worker's evaluations. It sees nothing of them but their sync flags.
"""

from kerneljudge_sandbox.ipc.baseline_timer_messages import TIME_CALLS, CallsTimed
from kerneljudge_sandbox.ipc.candidate_messages import SET_UP_DEVICE, Done
from kerneljudge_sandbox.ipc.channel import Channel, close_files
from kerneljudge_sandbox.runtime.timing.clock import Clock
from kerneljudge_sandbox.runtime.timing.gpu_stream import GpuStream
from kerneljudge_sandbox.runtime.timing.sync_flags import Flag


def main(channel: Channel) -> None:
    channel.receive(SET_UP_DEVICE)
    clock = Clock(GpuStream(), should_stop=channel.has_message)
    channel.send(Done())
    while True:
        received = channel.receive_with_files(TIME_CALLS)
        clock.flags.open(*received.files)
        close_files(received.files)
        readings_us = []
        for number in range(1, received.message.calls + 1):
            readings_us.append(clock.read(number, inputs=[], outputs=list, expected=[]))
            clock.flags.set(Flag.COLLECTED, number)
        channel.send(CallsTimed(readings_us=readings_us))
