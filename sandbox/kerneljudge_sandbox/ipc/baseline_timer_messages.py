"""The messages between the worker and the baseline timer, which runs only our code and so is trusted."""

from pydantic import TypeAdapter

from kerneljudge.models.base import Model


class TimeCalls(Model):
    """An instruction to time a referee's next calls. The descriptor of the sync flags comes with it."""

    calls: int


class CallsTimed(Model):
    """The reply to `TimeCalls`."""

    readings_us: list[float]
    """The clock's reading for each call."""


TIME_CALLS = TypeAdapter(TimeCalls)
CALLS_TIMED = TypeAdapter(CallsTimed)
