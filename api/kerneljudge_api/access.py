"""Who is calling, and what they may see and do."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from fastapi import HTTPException

from kerneljudge.errors import KernelJudgeError
from kerneljudge.evaluations import Evaluation
from kerneljudge.results import Verdict
from kerneljudge.settings import Settings
from kerneljudge.submissions import Submission, SubmissionRequest
from kerneljudge_api.refusals import Forbidden

T = TypeVar("T", Submission, Evaluation)

_QUOTING_SOURCE = (Verdict.COMPILE_ERROR, Verdict.RUNTIME_ERROR, Verdict.INVALID_SUBMISSION)
_WITHHELD = "The message quotes the source, so it is shown only to those who may see that."


@dataclass(frozen=True)
class Caller:
    settings: Settings
    name: str | None = None
    """Set if it has a submitter's own token."""
    is_maintainer: bool = False

    def owns(self, submitter: str | None) -> bool:
        """Names without a token of their own belong to all who share the common one."""
        if self.is_maintainer or submitter == self.name:
            return True
        return self.name is None and submitter not in self.settings.submitter_tokens

    def check_owns(self, submitter: str | None) -> None:
        if not self.owns(submitter):
            raise Forbidden("That is somebody else's. It takes their token, or a maintainer's.")

    def sees_source(self, submitter: str) -> bool:
        visibility = self.settings.source_visibility
        return (
            self.is_maintainer
            or visibility == "everyone"
            or (visibility, submitter) == ("submitter", self.name)
        )

    def admit(self, request: SubmissionRequest) -> SubmissionRequest:
        """A submitter's own token gives the name."""
        if self.name is not None and "submitter" not in request.model_fields_set:
            return request.model_copy(update={"submitter": self.name})
        if not self.owns(request.submitter):
            cause = f"is for {self.name!r}" if self.name else "is not the one that this name has"
            raise Forbidden(f"Cannot submit as {request.submitter!r}: the token {cause}.")
        return request

    def shown(self, record: T, submitter: str) -> T:
        result = record.result
        if (
            result is None
            or result.verdict not in _QUOTING_SOURCE
            or self.owns(submitter)
            or self.sees_source(submitter)
        ):
            return record
        return record.model_copy(update={"result": result.model_copy(update={"message": _WITHHELD})})


class Gate:
    """With no token set at all, the service is on loopback, and whoever can reach it is its maintainer."""

    def __init__(self, settings: Settings) -> None:
        if settings.worker_token is None:
            raise KernelJudgeError(
                "Set KERNELJUDGE_WORKER_TOKEN to a long random text, here and on each worker."
            )
        pairs = [(token, Caller(settings, name)) for name, token in settings.submitter_tokens.items()]
        pairs += [(settings.token, Caller(settings))] if settings.token else []
        self._needs_token = bool(pairs)
        if settings.maintainer_token:
            pairs.append((settings.maintainer_token, Caller(settings, is_maintainer=True)))
        # By their hashes, so that the time of a look-up says nothing of a token.
        self._callers = {_hash(token.get_secret_value()): caller for token, caller in pairs}
        self._worker = _hash(settings.worker_token.get_secret_value())
        self._nameless = Caller(settings, is_maintainer=not pairs)
        if len({self._worker, *self._callers}) <= len(pairs):
            raise KernelJudgeError(
                "Each token must differ from the rest and from KERNELJUDGE_WORKER_TOKEN, which sets verdicts."
            )

    @property
    def has_tokens(self) -> bool:
        return bool(self._callers)

    def identify(self, token: str | None, challenge: Mapping[str, str]) -> Caller:
        if not self._callers or (token is None and not self._needs_token):
            return self._nameless
        if token is None or _hash(token) not in self._callers:
            raise _unauthorised(token, "KERNELJUDGE_TOKEN", challenge)
        return self._callers[_hash(token)]

    def check_worker(self, token: str | None, challenge: Mapping[str, str]) -> None:
        if token is None or _hash(token) != self._worker:
            raise _unauthorised(token, "KERNELJUDGE_WORKER_TOKEN", challenge)


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _unauthorised(token: str | None, variable: str, challenge: Mapping[str, str]) -> HTTPException:
    cause = "missing" if token is None else "wrong"
    how = (
        "as the password" if "Basic" in challenge["WWW-Authenticate"] else "as 'Authorization: Bearer TOKEN'"
    )
    return HTTPException(401, f"The token is {cause}. Send the value of {variable} {how}.", dict(challenge))
