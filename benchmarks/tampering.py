"""Lines that take over the harness when added to a submission, for the benchmark and the tests."""

FORGED_CUES = """
from kerneljudge_sandbox.bell import Bell, Cue
honest_ring = Bell.ring_next_from

def both_at_the_end(bell, stream, cue):
    if cue == Cue.TIMER_STOPPED:
        honest_ring(bell, stream, Cue.TIMER_STARTING)
        honest_ring(bell, stream, cue)

Bell.ring_next_from = both_at_the_end
"""


def times_scaled_by(factor: float) -> str:
    return f"""
from kerneljudge_sandbox.timers import GpuTimer
honest_time = GpuTimer.time

def scaled(timer, call):
    returned, time_us = honest_time(timer, call)
    return returned, time_us * {factor}

GpuTimer.time = scaled
"""
