"""Who is calling, and what they may see and do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fastapi import HTTPException
from pydantic import SecretStr
from sqlalchemy import ColumnElement, true

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.evaluations import Evaluation
from kerneljudge.models.keys import SECRET, Role
from kerneljudge.models.submissions import Submission, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_api.auth.keys import KeySet, digest_of
from kerneljudge_api.auth.visibility import public_evaluation, public_submission
from kerneljudge_api.db.schema import submissions
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.exceptions import Forbidden
from kerneljudge_api.queue.lanes import Account

_NO_KEYS = KeySet()


@dataclass(frozen=True)
class Caller:
    settings: Settings
    name: str | None = None
    """Set if it has a key, or a submitter's own token."""
    is_maintainer: bool = False
    key: AnyRow | None = None
    is_keyless: bool = False
    reserved: frozenset[str] = frozenset()
    """The names that have keys."""

    @property
    def account(self) -> Account:
        return Account(self.key.team, self.key.number) if self.key else Account(self.name or "")

    @property
    def title(self) -> str:
        """For the log of actions."""
        if self.key:
            return f"{self.name} ({self.key.id})"
        return "keyless, on loopback" if self.is_keyless else "the maintainers' token"

    @property
    def as_maintainer(self) -> str | None:
        return self.title if self.is_maintainer else None

    def scoped(self, idempotency_key: str | None) -> str | None:
        """The key as it is stored. Each name has its own, so that nobody can take or probe another's.

        So has the maintainers' token. No header can hold the line break that marks such a key.
        """
        if idempotency_key is None:
            return None
        if self.name is not None:
            return "named\n" + digest_of(f"{self.name}\0{idempotency_key}")
        if self.is_maintainer and not self.is_keyless:
            return "maintainers\n" + digest_of(idempotency_key)
        return idempotency_key

    def owns(self, submitter: str | None) -> bool:
        """Names without a key or a token of their own belong to all who share the common token."""
        if self.is_maintainer or submitter == self.name:
            return True
        is_taken = submitter in self.settings.submitter_tokens or submitter in self.reserved
        return self.name is None and not is_taken

    def check_owns(self, submitter: str | None) -> None:
        if not self.owns(submitter):
            raise Forbidden("That is somebody else's. It takes their token, or a maintainer's.")

    def sees_source(self, submitter: str | None) -> bool:
        visibility = self.settings.source_visibility
        return (
            self.is_maintainer
            or visibility == "everyone"
            or (visibility == "submitter" and self.name is not None and submitter == self.name)
        )

    def sees_details(self, submitter: str | None) -> bool:
        """Whether it may see more of their submissions than `visibility` lists as public."""
        return self.owns(submitter) or self.sees_source(submitter)

    def where_sees_details(self) -> ColumnElement[bool]:
        """`sees_details` as a condition on the table of submissions."""
        if self.is_maintainer or self.settings.source_visibility == "everyone":
            return true()
        if self.name is not None:
            return submissions.c.submitter == self.name
        return submissions.c.submitter.not_in([*self.settings.submitter_tokens, *self.reserved])

    def admit(self, request: SubmissionRequest) -> SubmissionRequest:
        """A key, or a submitter's own token, fixes the name."""
        if self.name is not None and "submitter" not in request.model_fields_set:
            return request.model_copy(update={"submitter": self.name})
        if not self.owns(request.submitter) or self.name not in (None, request.submitter):
            cause = f"is for {self.name!r}" if self.name else "is not the one that this name has"
            raise Forbidden(f"Cannot submit as {request.submitter!r}: the token {cause}.")
        return request

    def shown(self, submission: Submission) -> Submission:
        return submission if self.sees_details(submission.submitter) else public_submission(submission)

    def shown_evaluation(self, evaluation: Evaluation, submission: Submission) -> Evaluation:
        is_visible = self.sees_details(submission.submitter)
        return evaluation if is_visible else public_evaluation(evaluation, submission)


class Authenticator:
    """Knows the tokens of the settings. With none, and no key, a caller on loopback is a maintainer."""

    def __init__(self, settings: Settings) -> None:
        pairs = [(token, Caller(settings, name)) for name, token in settings.submitter_tokens.items()]
        if common := as_token(settings.token):
            pairs.append((common, Caller(settings)))
        self._needs_token = bool(pairs)
        if maintainers := as_token(settings.maintainer_token):
            pairs.append((maintainers, Caller(settings, is_maintainer=True)))
        # By their hashes, so that the time of a look-up says nothing of a token.
        self._callers = {digest_of(token.get_secret_value()): caller for token, caller in pairs}
        workers = as_token(settings.worker_token)
        self._worker = digest_of(workers.get_secret_value()) if workers else None
        self._settings = settings
        self._nameless = Caller(settings, is_maintainer=not pairs, is_keyless=True)
        if len({self._worker, *self._callers}) <= len(pairs):
            raise KernelJudgeError(
                "Each token must differ from the rest and from KERNELJUDGE_WORKER_TOKEN, which sets verdicts."
            )

    @property
    def has_tokens(self) -> bool:
        return bool(self._callers)

    def identify(self, token: str | None, challenge: Mapping[str, str], ring: KeySet = _NO_KEYS) -> Caller:
        digest = "" if token is None else digest_of(token)
        if key := ring.valid.get(digest):
            if key.role == Role.WORKER:
                raise Forbidden("This is a worker's key. It opens the routes under /v1/jobs, and no other.")
            return Caller(self._settings, key.name, key.role == Role.MAINTAINER, key)
        if caller := self._callers.get(digest):
            return replace(caller, reserved=ring.names)
        if not ring.names and (not self._callers or (token is None and not self._needs_token)):
            return self._nameless
        raise _unauthorised(token, "KERNELJUDGE_TOKEN", challenge)

    def check_worker(self, token: str | None, challenge: Mapping[str, str], ring: KeySet = _NO_KEYS) -> str:
        """The id of its key, or nothing for the workers' common token."""
        digest = "" if token is None else digest_of(token)
        if key := ring.valid.get(digest):
            if key.role != Role.WORKER:
                raise Forbidden(f"This is a {key.role}'s key, and the route is for workers.")
            return str(key.id)
        if digest != self._worker:
            raise _unauthorised(token, "KERNELJUDGE_WORKER_TOKEN", challenge)
        return ""


def as_token(setting: SecretStr | None) -> SecretStr | None:
    """Clients keep their keys in the same variables. A key taken for a token could never be revoked."""
    return None if setting is None or SECRET.fullmatch(setting.get_secret_value()) else setting


def _unauthorised(token: str | None, variable: str, challenge: Mapping[str, str]) -> HTTPException:
    cause = "missing" if token is None else "wrong, or revoked"
    how = (
        "as the password" if "Basic" in challenge["WWW-Authenticate"] else "as 'Authorization: Bearer TOKEN'"
    )
    return HTTPException(
        401, f"The token is {cause}. Send your key, the value of {variable}, {how}.", dict(challenge)
    )
