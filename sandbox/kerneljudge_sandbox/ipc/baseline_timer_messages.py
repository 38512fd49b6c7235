"""The messages between the worker and the baseline timer, which runs only our code and so is trusted."""

from typing import Literal

from pydantic import TypeAdapter

from kerneljudge.models.base import Model


class TimeCalls(Model):
    """An instruction to time a referee's next calls. The descriptor of the sync flags comes with it."""

    kind: Literal["time_calls"] = "time_calls"
    calls: int
    passes: int = 1
    """The number of passes in each call."""


class CallsTimed(Model):
    """The reply to `TimeCalls`."""

    readings_us: list[float]
    """The clock's reading for each pass of each call."""


class ProbeContention(Model):
    """An instruction to look for signs that another process is using the GPU."""

    kind: Literal["probe_contention"] = "probe_contention"


class ContentionProbed(Model):
    """The reply to `ProbeContention`."""

    waiting_us: float
    """The time spent waiting for the GPU, which first gives another process's kernel a whole time slice."""
    flushing_us: float
    """The time to flush the cache, which another process's copies lengthen."""


TIMER_INSTRUCTION: TypeAdapter[TimeCalls | ProbeContention] = TypeAdapter(TimeCalls | ProbeContention)
CONTENTION_PROBED = TypeAdapter(ContentionProbed)
CALLS_TIMED = TypeAdapter(CallsTimed)
