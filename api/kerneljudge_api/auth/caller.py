"""An authenticated user, and what that user may see and do."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, true

from kerneljudge.models.evaluations import Evaluation
from kerneljudge.models.keys import Role
from kerneljudge.models.submissions import Submission, SubmissionRequest, Unranked
from kerneljudge_api.auth.key_set import Credential, digest_of
from kerneljudge_api.auth.visibility import public_evaluation, public_submission
from kerneljudge_api.db.schema import submissions
from kerneljudge_api.exceptions import Forbidden, NotFound
from kerneljudge_api.queue.lanes import Account


@dataclass(frozen=True)
class Caller:
    """The submitter or maintainer who sent a request."""

    credential: Credential
    source_visibility: str
    """The setting that says who may see a submission's source."""
    reserved_names: frozenset[str]
    """The submitters' names that have keys of their own."""
    is_keyless: bool = False
    """Whether it was let in without a key, which is allowed on loopback only."""

    @property
    def name(self) -> str | None:
        """The name that its key is bound to, if any."""
        return self.credential.name

    @property
    def account(self) -> Account:
        return self.credential.account

    @property
    def is_maintainer(self) -> bool:
        return self.credential.role is Role.MAINTAINER

    @property
    def actor(self) -> str | None:
        """How the maintainers' action log names it. None if it is not a maintainer."""
        if not self.is_maintainer:
            return None
        if self.credential.key_id:
            return f"{self.name} ({self.credential.key_id})"
        return "keyless, on loopback" if self.is_keyless else "the maintainers' token"

    def scope_idempotency_key(self, idempotency_key: str | None) -> str | None:
        """Returns the idempotency key as it is stored.

        Each name has its own scope, and so has the maintainers' token, so that nobody can take or probe
        another's keys. A scoped key contains a line break, which no header can hold.
        """
        if idempotency_key is None:
            return None
        if self.name is not None:
            return "named\n" + digest_of(f"{self.name}\0{idempotency_key}")
        if self.is_maintainer and not self.is_keyless:
            return "maintainers\n" + digest_of(idempotency_key)
        return idempotency_key

    def owns(self, submitter: str | None) -> bool:
        """Whether it may act for that submitter. A name without a key belongs to all who have no name."""
        if self.is_maintainer or submitter == self.name:
            return True
        return self.name is None and submitter not in self.reserved_names

    def check_owns(self, submitter: str | None) -> None:
        if not self.owns(submitter):
            raise Forbidden("That belongs to somebody else. It takes their token, or a maintainer's.")

    def sees_source(self, submitter: str | None) -> bool:
        return (
            self.is_maintainer
            or self.source_visibility == "everyone"
            or (self.source_visibility == "submitter" and self.name is not None and submitter == self.name)
        )

    def sees_details(self, submitter: str | None) -> bool:
        """Whether it may see more of that submitter's submissions than `visibility.py` makes public."""
        return self.owns(submitter) or self.sees_source(submitter)

    def where_sees_details(self) -> ColumnElement[bool]:
        """Returns `sees_details` as a condition on the `submissions` table."""
        if self.is_maintainer or self.source_visibility == "everyone":
            return true()
        if self.name is not None:
            return submissions.c.submitter == self.name
        return submissions.c.submitter.not_in(list(self.reserved_names))

    def authorise(self, request: SubmissionRequest) -> SubmissionRequest:
        """Returns the request with the caller's name filled in. Refuses a name that is not the caller's."""
        if self.name is not None and "submitter" not in request.model_fields_set:
            return request.model_copy(update={"submitter": self.name})
        if not self.owns(request.submitter) or self.name not in (None, request.submitter):
            cause = f"is for {self.name!r}" if self.name else "is not the one that this name has"
            raise Forbidden(f"Cannot submit as {request.submitter!r}: the token {cause}.")
        return request

    def knows_of(self, submission: Submission) -> bool:
        """Whether it may learn that the submission exists. A trial would give away an unreleased problem."""
        return self.is_maintainer or submission.unranked is not Unranked.TRIAL

    def check_knows_of(self, submission: Submission) -> None:
        if not self.knows_of(submission):
            raise NotFound.for_id("submission", submission.id)

    def redact(self, submission: Submission) -> Submission:
        """Returns as much of the submission as the caller may see. If nothing, raises `NotFound`."""
        self.check_knows_of(submission)
        return submission if self.sees_details(submission.submitter) else public_submission(submission)

    def redact_evaluation(self, evaluation: Evaluation, submission: Submission) -> Evaluation:
        """Returns as much of that submission's evaluation as the caller may see."""
        self.check_knows_of(submission)
        is_visible = self.sees_details(submission.submitter)
        return evaluation if is_visible else public_evaluation(evaluation, submission)
