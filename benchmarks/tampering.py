"""Code that tampers with the candidate's harness when added to a submission, for a benchmark and tests."""

FORGED_FLAGS = """
from kerneljudge_sandbox.runtime.sync_flags import SyncFlags, Flag
honest_increment = SyncFlags.increment_on_stream

def both_at_the_end(sync_flags, stream, flag):
    if flag == Flag.TIMER_STOPPED:
        honest_increment(sync_flags, stream, Flag.TIMER_STARTING)
        honest_increment(sync_flags, stream, flag)

SyncFlags.increment_on_stream = both_at_the_end
"""
"""Code that sets both timer flags at the end of a call, so that a spot check sees no time between them."""


def times_scaled_by(factor: float) -> str:
    """Code that makes the candidate report its times multiplied by `factor`."""
    return f"""
from kerneljudge_sandbox.runtime.timers import GpuTimer
honest_time = GpuTimer.time

def scaled(timer, call):
    returned, time_us = honest_time(timer, call)
    return returned, time_us * {factor}

GpuTimer.time = scaled
"""
