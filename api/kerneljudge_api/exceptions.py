"""Why a request is refused."""

from kerneljudge.errors import KernelJudgeError


class NotFound(KernelJudgeError):
    @classmethod
    def of(cls, kind: str, wanted_id: str) -> "NotFound":
        return cls(f"There is no {kind} with the id {wanted_id[:64]!r}.")


class Conflict(KernelJudgeError):
    """The request does not fit what is already stored."""

    @classmethod
    def of_key(cls) -> "Conflict":
        return cls("This Idempotency-Key was already used for a different request.")


class Forbidden(KernelJudgeError):
    """The caller is known, and may not do this."""


class Invalid(KernelJudgeError):
    """A body that a route reads by itself has the wrong form."""


class OverQuota(KernelJudgeError):
    def __init__(self, message: str, wait_s: float) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class DiskFull(KernelJudgeError):
    def __init__(self) -> None:
        super().__init__("The service's disk is full, so nothing was stored. Its operator has to make room.")


class Unavailable(KernelJudgeError):
    """This process cannot use the record."""
