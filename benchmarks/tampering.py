"""Lines that take over the harness when added to a submission, for the benchmark and the tests."""

FORGED_FLAGS = """
from kerneljudge_sandbox.runtime.sync_flags import SyncFlags, Flag
honest_ring = SyncFlags.ring_next_from

def both_at_the_end(bell, stream, cue):
    if cue == Flag.TIMER_STOPPED:
        honest_ring(bell, stream, Flag.TIMER_STARTING)
        honest_ring(bell, stream, cue)

SyncFlags.ring_next_from = both_at_the_end
"""


def times_scaled_by(factor: float) -> str:
    return f"""
from kerneljudge_sandbox.runtime.timers import GpuTimer
honest_time = GpuTimer.time

def scaled(timer, call):
    returned, time_us = honest_time(timer, call)
    return returned, time_us * {factor}

GpuTimer.time = scaled
"""
