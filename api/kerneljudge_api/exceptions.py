"""The reasons why the API refuses a request. `web/error_handlers.py` gives each its HTTP status."""

from kerneljudge.errors import KernelJudgeError


class NotFound(KernelJudgeError):
    """The request names something that is not stored."""

    @classmethod
    def for_id(cls, kind: str, wanted_id: str) -> "NotFound":
        return cls(f"There is no {kind} with the id {wanted_id[:64]!r}.")


class Conflict(KernelJudgeError):
    """The request conflicts with what is already stored."""

    @classmethod
    def reused_idempotency_key(cls) -> "Conflict":
        return cls("This Idempotency-Key was already used for a different request.")


class Forbidden(KernelJudgeError):
    """The caller is authenticated, but is not allowed to do this."""


class Invalid(KernelJudgeError):
    """A request body that the route parses itself is malformed."""


class OverQuota(KernelJudgeError):
    """The key has used up one of its quotas. The request may succeed after `wait_s` seconds."""

    def __init__(self, message: str, wait_s: float) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class DiskFull(KernelJudgeError):
    """There is too little disk space to store the request."""

    def __init__(self) -> None:
        super().__init__(
            "The service's disk is full, or too full for this request, so nothing was stored. "
            "Its operator has to make room."
        )


class Unavailable(KernelJudgeError):
    """This process cannot serve the request for now, as when it cannot use the database."""
