"""The exceptions that a user can act on. A wrong kernel never raises one: it gets a verdict."""

from collections.abc import Iterable
from difflib import get_close_matches


class KernelJudgeError(Exception):
    """The base class of kerneljudge's errors. The message names the cause and, if there is one, the fix."""


class ServiceUnreachable(KernelJudgeError):
    """The error raised when no kerneljudge service answered, even after retries."""


class RequestRefused(KernelJudgeError):
    """The error raised when the service, or the client's own validation, rejects a request.

    `status` is the HTTP status code, and `retry_after_s` the seconds to wait before a retry, if the service
    named any.
    """

    def __init__(self, status: int, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.retry_after_s = retry_after_s
        """The seconds that the service asked the client to wait before it tries again."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Makes the error picklable, so that it can pass from a process pool to its parent."""
        return type(self), (self.status, str(self), self.retry_after_s)


def suggestion(mistyped: str, known: Iterable[str]) -> str:
    """Returns a "Did you mean" sentence to append to an error, or "" if no known name is close enough."""
    names = sorted(known)
    wanted = mistyped[:200].lower()
    close = get_close_matches(wanted, names, n=1) or [name for name in names if wanted and wanted in name]
    return f" Did you mean {close[0]!r}?" if close else ""
