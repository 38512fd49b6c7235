"""Each route as a value, which the sync and the async client both send."""

import inspect
import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, get_args
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from kerneljudge.errors import RequestRefused
from kerneljudge.models.batches import JSON_LINES, MAX_BATCH_BYTES, Batch
from kerneljudge.models.boards import BoardRecords, Leaderboard, Overall
from kerneljudge.models.evaluations import Evaluation, QueueState, Reason, SubmissionHistory
from kerneljudge.models.keys import ActionPage, Key, KeyList, KeyRequest, NewKey, Quota
from kerneljudge.models.problems import ProblemDetail, ProblemList, ProblemSummary
from kerneljudge.models.rescores import Rescore, RescoreList, RescoreRequest
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Submission, SubmissionPage, SubmissionRequest, describe_invalid
from kerneljudge.models.worker_protocol import Health

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

Request = SubmissionRequest | Mapping[str, Any]
"""A request, or its fields."""


@dataclass(frozen=True)
class Call(Generic[T]):
    """Each is safe to send twice: it changes nothing the second time, or it has an idempotency key."""

    method: str
    path: str
    parse: Callable[[bytes], T]
    params: Mapping[str, Any] = field(default_factory=dict)
    """Those that are None are left out."""
    body: bytes | None = None
    media_type: str = "application/json"
    key: str | None = None
    wait_s: float = 0
    """How long the service may hold it."""
    is_slow: bool = False
    """Whether the service's work grows with what it has stored, or with the body."""


def describe_as(method: Callable[..., object], build: Callable[..., Call[Any]]) -> None:
    """Gives a client's method the name, docstring and signature of the call that it sends, for `help`."""
    signature = inspect.signature(build)
    (answer,) = get_args(signature.return_annotation)
    parameters = [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
        *signature.parameters.values(),
    ]
    method.__name__, method.__qualname__, method.__doc__ = build.__name__, build.__name__, build.__doc__
    method.__annotations__ = {**build.__annotations__, "return": answer}
    vars(method)["__signature__"] = signature.replace(parameters=parameters, return_annotation=answer)


def checked(model: type[M], fields: object) -> M:
    """Refuses what the service would refuse, in the same way."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestRefused(422, describe_invalid(error.errors(), model.model_fields)) from None


def merged(request: Request | None, fields: Mapping[str, Any]) -> SubmissionRequest:
    given = request.model_dump(exclude_unset=True) if isinstance(request, BaseModel) else request or {}
    return checked(SubmissionRequest, {**given, **fields} if isinstance(given, Mapping) else given)


def submit(request: Request, *, wait_s: float = 0, idempotency_key: str | None = None) -> Call[Submission]:
    """Stores a request and queues it. Waits up to `wait_s` for its verdict."""
    body, key = _json(checked(SubmissionRequest, request)), idempotency_key or _new_key()
    return Call("POST", "/v1/submissions", Submission.model_validate_json, body=body, key=key, wait_s=wait_s)


def get(submission_id: str, *, wait_s: float = 0, source: bool = False) -> Call[Submission]:
    """A submission, after waiting up to `wait_s` for its end. `source` adds its source and code."""
    path, params = _path("submissions", submission_id), {"source": source or None}
    return Call("GET", path, Submission.model_validate_json, params, wait_s=wait_s)


def cancel(submission_id: str) -> Call[Submission]:
    """Cancels a submission that is queued or running."""
    return Call("DELETE", _path("submissions", submission_id), Submission.model_validate_json)


def submission_page(
    *, cursor: int | None = None, limit: int = 100, source: bool = False, **filters: Any
) -> Call[SubmissionPage]:
    """The newest first. `filters` are the fields of `Selection`."""
    params = checked(Selection, filters).model_dump(mode="json", exclude_defaults=True)
    params |= {"cursor": cursor, "limit": limit, "source": source or None}
    return Call("GET", "/v1/submissions", SubmissionPage.model_validate_json, params)


def history(submission_id: str) -> Call[SubmissionHistory]:
    """Every evaluation of a submission, and every ruling on it."""
    return Call("GET", _path("submissions", submission_id, "history"), SubmissionHistory.model_validate_json)


def submit_batch(requests: Iterable[Request | str], *, idempotency_key: str | None = None) -> Call[Batch]:
    """A request may also be a line of JSON. One that is refused is reported by its position."""
    body, key = b"\n".join(map(_line, requests)), idempotency_key or _new_key()
    if len(body) > MAX_BATCH_BYTES:
        raise RequestRefused(413, f"The batch is larger than {MAX_BATCH_BYTES >> 20} MiB. Split it.")
    return Call("POST", "/v1/batches", Batch.model_validate_json, {}, body, JSON_LINES, key, is_slow=True)


def batch(batch_id: str, *, after: int | None = None, limit: int = 100, wait_s: float = 0) -> Call[Batch]:
    """Waits for a result that follows `after` or, without that, for the batch's end."""
    params = {"after": after, "limit": limit}
    return Call("GET", _path("batches", batch_id), Batch.model_validate_json, params, wait_s=wait_s)


def cancel_batch(batch_id: str) -> Call[Batch]:
    """Cancels the items that are not done."""
    return Call("DELETE", _path("batches", batch_id), Batch.model_validate_json)


def resume_batch(batch_id: str) -> Call[Batch]:
    """Submits again the items that were cancelled or got no verdict of their own."""
    return Call("POST", _path("batches", batch_id, "resume"), Batch.model_validate_json, is_slow=True)


def problems() -> Call[list[ProblemSummary]]:
    """The catalogue."""
    return Call("GET", "/v1/problems", lambda body: ProblemList.model_validate_json(body).items)


def problem(name: str, hardware: str | None = None) -> Call[ProblemDetail]:
    """A problem with its statement, which names that hardware or else the connected workers'."""
    return Call("GET", _path("problems", name), ProblemDetail.model_validate_json, {"hardware": hardware})


def leaderboard(
    problem: str,
    hardware: str | None = None,
    *,
    version: str | None = None,
    offset: int = 0,
    limit: int = 100,
) -> Call[Leaderboard]:
    """Each submitter's best. By default, on the hardware with most entries."""
    params = {"hardware": hardware, "version": version, "offset": offset, "limit": limit}
    return Call("GET", _path("leaderboards", problem), Leaderboard.model_validate_json, params)


def records(problem: str, hardware: str | None = None, *, version: str | None = None) -> Call[BoardRecords]:
    """A board's best result over time."""
    params = {"hardware": hardware, "version": version}
    return Call("GET", _path("records", problem), BoardRecords.model_validate_json, params)


def overall(hardware: str | None = None, *, offset: int = 0, limit: int = 100) -> Call[Overall]:
    """One table across all problems."""
    params = {"hardware": hardware, "offset": offset, "limit": limit}
    return Call("GET", "/v1/leaderboards", Overall.model_validate_json, params)


def queue() -> Call[QueueState]:
    """What is running and waiting, and the workers."""
    return Call("GET", "/v1/queue", QueueState.model_validate_json)


def health() -> Call[Health]:
    """The service's state, and the hardware that takes work."""
    return Call("GET", "/healthz", Health.model_validate_json)


def start_rescore(**fields: Any) -> Call[Rescore]:
    """`fields` are those of `RescoreRequest`."""
    body = _json(checked(RescoreRequest, fields))
    return Call("POST", "/v1/rescores", Rescore.model_validate_json, body=body, key=_new_key(), is_slow=True)


def rescore(rescore_id: str, *, offset: int = 0, limit: int = 100, wait_s: float = 0) -> Call[Rescore]:
    """Waits until it is no longer running."""
    params = {"offset": offset, "limit": limit}
    return Call("GET", _path("rescores", rescore_id), Rescore.model_validate_json, params, wait_s=wait_s)


def rescores() -> Call[list[Rescore]]:
    """The latest 100."""
    return Call("GET", "/v1/rescores", lambda body: RescoreList.model_validate_json(body).items)


def cancel_rescore(rescore_id: str) -> Call[Rescore]:
    """Stops a re-score that is running, or rejects one that awaits review."""
    return Call("DELETE", _path("rescores", rescore_id), Rescore.model_validate_json)


def publish_rescore(rescore_id: str) -> Call[Rescore]:
    """Puts the results of a re-score that awaits review in force."""
    return Call("POST", _path("rescores", rescore_id, "publish"), Rescore.model_validate_json, is_slow=True)


def roll_back_rescore(rescore_id: str) -> Call[Rescore]:
    """Puts the earlier results back in force."""
    return Call("POST", _path("rescores", rescore_id, "rollback"), Rescore.model_validate_json, is_slow=True)


def disqualify(submission_id: str, reason: str) -> Call[Submission]:
    """Takes a submission off every board."""
    return _ruling(submission_id, "disqualify", reason)


def reinstate(submission_id: str, reason: str) -> Call[Submission]:
    """Undoes a disqualification."""
    return _ruling(submission_id, "reinstate", reason)


def replay(evaluation_id: str, *, wait_s: float = 0) -> Call[Evaluation]:
    """Runs it again with its seed, on its version of the problem. It changes no result."""
    path = _path("evaluations", evaluation_id, "replay")
    return Call("POST", path, Evaluation.model_validate_json, key=_new_key(), wait_s=wait_s)


def evaluation(evaluation_id: str, *, wait_s: float = 0) -> Call[Evaluation]:
    """One evaluation, after waiting up to `wait_s` for its end."""
    return Call("GET", _path("evaluations", evaluation_id), Evaluation.model_validate_json, wait_s=wait_s)


def create_key(name: str, **fields: Any) -> Call[NewKey]:
    """`fields` are those of `KeyRequest`. A lost answer leaves a key whose secret nobody has."""
    body = _json(checked(KeyRequest, {"name": name, **fields}))
    return Call("POST", "/v1/keys", NewKey.model_validate_json, body=body)


def keys() -> Call[list[Key]]:
    """Every key, without its secret."""
    return Call("GET", "/v1/keys", lambda body: KeyList.model_validate_json(body).items)


def set_quota(key_id: str, **limits: int | None) -> Call[Key]:
    """`limits` are the fields of `Quota`. Those that are left out stay as they are."""
    body = _json(checked(Quota, limits))
    return Call("POST", _path("keys", key_id, "quota"), Key.model_validate_json, body=body)


def revoke_key(key_id: str, *, cancel: bool = False) -> Call[Key]:
    """With `cancel`, also what was sent with it and is not done."""
    return Call("DELETE", _path("keys", key_id), Key.model_validate_json, {"cancel": cancel}, is_slow=True)


def actions(*, cursor: int | None = None, limit: int = 100) -> Call[ActionPage]:
    """What maintainers have done, the newest first."""
    return Call("GET", "/v1/actions", ActionPage.model_validate_json, {"cursor": cursor, "limit": limit})


def _ruling(submission_id: str, action: str, reason: str) -> Call[Submission]:
    body = _json(checked(Reason, {"reason": reason}))
    return Call(
        "POST", _path("submissions", submission_id, action), Submission.model_validate_json, body=body
    )


def _json(model: BaseModel) -> bytes:
    return json.dumps(model.model_dump(mode="json", exclude_unset=True)).encode()


def _line(request: Request | str) -> bytes:
    if isinstance(request, str):
        return request.encode(errors="surrogatepass").replace(b"\n", b" ").strip() or b"null"
    if isinstance(request, SubmissionRequest):
        return _json(request)
    try:
        return json.dumps(dict(request)).encode()
    except (TypeError, ValueError):
        return b"null"


def _new_key() -> str:
    return secrets.token_hex(16)


def _path(collection: str, name: str, action: str = "") -> str:
    path = f"/v1/{collection}/{quote(name, safe='', errors='replace') or '-'}"
    return f"{path}/{action}" if action else path
