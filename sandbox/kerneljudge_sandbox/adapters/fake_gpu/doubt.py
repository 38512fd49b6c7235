"""The record of whether a run on a real GPU could have gone differently."""

from collections.abc import Callable
from typing import NoReturn


class NeedsGpu(BaseException):
    """The run cannot go on without a real GPU. It is no `Exception`, since submissions catch those."""


class Doubt:
    """The first reason to think that a real GPU could have behaved otherwise, if there is one."""

    def __init__(self) -> None:
        self.reason: str | None = None

    def add(self, reason: str) -> None:
        self.reason = self.reason or reason

    def stop(self, reason: str) -> NoReturn:
        """Record the reason, and end the run."""
        self.add(reason)
        raise NeedsGpu(reason)

    def stopping(self, reason: str) -> Callable[..., NoReturn]:
        """A function that takes any arguments, and ends the run."""
        return lambda *_args, **_kwargs: self.stop(reason)
