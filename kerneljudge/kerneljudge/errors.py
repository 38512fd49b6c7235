"""Exceptions that a user can act on. A wrong kernel is never one of them: it is a verdict."""

from collections.abc import Iterable
from difflib import get_close_matches


class KernelJudgeError(Exception):
    """Its text names the cause and, where there is one, the cure."""


class ServiceUnreachable(KernelJudgeError):
    """No answer came from the service, however often the client tried."""


class RequestRefused(KernelJudgeError):
    """The service answered with an error."""

    def __init__(self, status: int, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.retry_after_s = retry_after_s
        """How long the service asked to be left alone."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """So that it can cross from a process of a pool to its parent."""
        return type(self), (self.status, str(self), self.retry_after_s)


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `mistyped`, or nothing if no known name is close."""
    names = sorted(known)
    wanted = mistyped[:200].lower()
    close = get_close_matches(wanted, names, n=1) or [name for name in names if wanted and wanted in name]
    return f" Did you mean {close[0]!r}?" if close else ""
