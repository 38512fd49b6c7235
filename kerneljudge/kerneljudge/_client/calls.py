"""The API's routes, each as a function that describes a request without sending it.

`Client` and `AsyncClient` have the same methods, and differ only in how they wait. So each route is written
once, here, as a function that returns a `Call`, and each client turns that function into a method:

    submit = _method_for(calls.submit)

`client.submit(request)` then runs `calls.submit(request)`, sends the `Call` with retries, and returns the
parsed answer. The method takes its parameters and its docstring from the function, which is why the
docstrings below describe what the method does.

To add a route, write its function here and add one such line to each client.
"""

import functools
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
"""A `SubmissionRequest`, or a mapping of its fields."""


@dataclass(frozen=True)
class ApiCall(Generic[T]):
    """A description of one HTTP request, and of how to parse its answer into a `T`.

    The clients send a call again if its answer is lost, so it must be safe to repeat: either it changes
    nothing the second time, or it has an idempotency key. `create_key` states its one caveat.
    """

    method: str
    path: str
    parse: Callable[[bytes], T]
    """Turns the body of a successful answer into the method's return value."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The query parameters. Those that are None are left out."""
    body: bytes | None = None
    media_type: str = "application/json"
    key: str | None = None
    """The value of the `Idempotency-Key` header, which stays the same in every retry."""
    wait_s: float = 0
    """The seconds for which the service may hold the request open before it answers (a long poll)."""
    is_slow: bool = False
    """Whether the call needs a long timeout, because its work grows with the body or with the stored data."""


def describe_as(method: Callable[..., object], build: Callable[..., ApiCall[Any]]) -> None:
    """Makes a client's generated method look like the function `build` of this module.

    `help` then shows that function's docstring and parameters, with `self` added and `Call[T]` replaced by
    `T`, and `inspect.getsource` shows its code.
    """
    signature = inspect.signature(build)
    (answer,) = get_args(signature.return_annotation)
    parameters = [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
        *signature.parameters.values(),
    ]
    functools.update_wrapper(method, build)
    method.__annotations__ = {**build.__annotations__, "return": answer}
    vars(method)["__signature__"] = signature.replace(parameters=parameters, return_annotation=answer)


def validated(model: type[M], fields: object) -> M:
    """Validates `fields` as `model`.

    If they are invalid, raises the 422 that the service would answer with.
    """
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise RequestRefused(422, describe_invalid(error.errors(), model.model_fields)) from None


def merged(request: Request | None, fields: Mapping[str, Any]) -> SubmissionRequest:
    """Returns the validated request that has the fields of `request`, overridden by `fields`."""
    given = request.model_dump(exclude_unset=True) if isinstance(request, BaseModel) else request or {}
    return validated(SubmissionRequest, {**given, **fields} if isinstance(given, Mapping) else given)


def submit(request: Request, *, wait_s: float = 0, idempotency_key: str | None = None) -> ApiCall[Submission]:
    """Sends a submission to be judged, and returns it as soon as it is done or `wait_s` seconds have passed.

    `request` is a `SubmissionRequest` or a mapping of its fields. `wait_s` is at most 300; to wait however
    long the verdict takes, use `evaluate`. Sending the same request with the same `idempotency_key` again
    returns the first submission. By default each call makes a new key.
    """
    body, key = _json(validated(SubmissionRequest, request)), idempotency_key or _new_idempotency_key()
    return ApiCall(
        "POST", "/v1/submissions", Submission.model_validate_json, body=body, key=key, wait_s=wait_s
    )


def get(submission_id: str, *, wait_s: float = 0, source: bool = False) -> ApiCall[Submission]:
    """Returns a submission, after waiting up to `wait_s` seconds for it to be done or cancelled.

    With `source`, it includes its source, the code that was judged and the rest of its request, if the caller
    may see them.
    """
    path, params = _path("submissions", submission_id), {"source": source or None}
    return ApiCall("GET", path, Submission.model_validate_json, params, wait_s=wait_s)


def cancel(submission_id: str) -> ApiCall[Submission]:
    """Cancels a submission that is queued or running, and returns it.

    Raises `RequestRefused` if it is done.
    """
    return ApiCall("DELETE", _path("submissions", submission_id), Submission.model_validate_json)


def submission_page(
    *, cursor: int | None = None, limit: int = 100, source: bool = False, **filters: Any
) -> ApiCall[SubmissionPage]:
    """Returns one page of up to `limit` submissions, the newest first. `submissions` goes through all pages.

    `filters` are the fields of `Selection`. `cursor` is the previous page's `next`. With `source`, each
    submission includes its source if the caller may see it.
    """
    params = validated(Selection, filters).model_dump(mode="json", exclude_defaults=True)
    params |= {"cursor": cursor, "limit": limit, "source": source or None}
    return ApiCall("GET", "/v1/submissions", SubmissionPage.model_validate_json, params)


def history(submission_id: str) -> ApiCall[SubmissionHistory]:
    """Returns every evaluation of a submission, and every maintainer's ruling on it."""
    return ApiCall(
        "GET", _path("submissions", submission_id, "history"), SubmissionHistory.model_validate_json
    )


def submit_batch(requests: Iterable[Request | str], *, idempotency_key: str | None = None) -> ApiCall[Batch]:
    """Sends up to 10,000 requests as one batch, and returns the batch without waiting for its results.

    Each request is a `SubmissionRequest`, a mapping of its fields or a line of JSON. An invalid one does not
    fail the batch: it becomes an item with an `error`, at its position. Sending the same requests with the
    same `idempotency_key` again returns the first batch. `batch_results` yields the results.
    """
    body, key = b"\n".join(map(_batch_line, requests)), idempotency_key or _new_idempotency_key()
    if len(body) > MAX_BATCH_BYTES:
        raise RequestRefused(413, f"The batch is larger than {MAX_BATCH_BYTES >> 20} MiB. Split it.")
    return ApiCall("POST", "/v1/batches", Batch.model_validate_json, {}, body, JSON_LINES, key, is_slow=True)


def batch(batch_id: str, *, after: int | None = None, limit: int = 100, wait_s: float = 0) -> ApiCall[Batch]:
    """Returns a batch's progress and summary, with a page of up to `limit` results.

    `after` is 0 or the previous page's `cursor`. The call waits up to `wait_s` seconds for a result that
    follows `after` or, if `after` is not given, for the end of the batch.
    """
    params = {"after": after, "limit": limit}
    return ApiCall("GET", _path("batches", batch_id), Batch.model_validate_json, params, wait_s=wait_s)


def cancel_batch(batch_id: str) -> ApiCall[Batch]:
    """Cancels the items of a batch that are not done, and returns the batch."""
    return ApiCall("DELETE", _path("batches", batch_id), Batch.model_validate_json)


def resume_batch(batch_id: str) -> ApiCall[Batch]:
    """Submits again the items that were cancelled or failed through no fault of theirs. Returns the batch."""
    return ApiCall("POST", _path("batches", batch_id, "resume"), Batch.model_validate_json, is_slow=True)


def problems() -> ApiCall[list[ProblemSummary]]:
    """Returns a summary of every problem that the service has."""
    return ApiCall("GET", "/v1/problems", lambda body: ProblemList.model_validate_json(body).items)


def problem(name: str, hardware: str | None = None) -> ApiCall[ProblemDetail]:
    """Returns a problem with its cases and a statement that is ready to use in a prompt.

    The statement names `hardware`, or by default the hardware of the connected workers.
    """
    return ApiCall("GET", _path("problems", name), ProblemDetail.model_validate_json, {"hardware": hardware})


def leaderboard(
    problem: str,
    hardware: str | None = None,
    *,
    version: str | None = None,
    offset: int = 0,
    limit: int = 100,
) -> ApiCall[Leaderboard]:
    """Returns a problem's leaderboard: each submitter's best result, up to `limit` entries from `offset`.

    `hardware` is words from a GPU's name, such as "H100", and defaults to the hardware with the most entries.
    `version` selects the board of an earlier version of the problem.
    """
    params = {"hardware": hardware, "version": version, "offset": offset, "limit": limit}
    return ApiCall("GET", _path("leaderboards", problem), Leaderboard.model_validate_json, params)


def records(
    problem: str, hardware: str | None = None, *, version: str | None = None
) -> ApiCall[BoardRecords]:
    """Returns the history of a leaderboard's best result.

    The arguments select a board as in `leaderboard`.
    """
    params = {"hardware": hardware, "version": version}
    return ApiCall("GET", _path("records", problem), BoardRecords.model_validate_json, params)


def overall(hardware: str | None = None, *, offset: int = 0, limit: int = 100) -> ApiCall[Overall]:
    """Returns the ranking across all problems on one hardware, up to `limit` entries from `offset`."""
    params = {"hardware": hardware, "offset": offset, "limit": limit}
    return ApiCall("GET", "/v1/leaderboards", Overall.model_validate_json, params)


def queue() -> ApiCall[QueueState]:
    """Returns the evaluations that are running and queued, and the state of the workers."""
    return ApiCall("GET", "/v1/queue", QueueState.model_validate_json)


def health() -> ApiCall[Health]:
    """Returns the service's status and version, and the hardware of the workers that are taking jobs."""
    return ApiCall("GET", "/healthz", Health.model_validate_json)


def start_rescore(**fields: Any) -> ApiCall[Rescore]:
    """Starts judging stored submissions again, and returns the re-score without waiting. For maintainers.

    `fields` are those of `RescoreRequest`, such as `problem="softmax"` or `stale=True`.
    """
    body = _json(validated(RescoreRequest, fields))
    return ApiCall(
        "POST",
        "/v1/rescores",
        Rescore.model_validate_json,
        body=body,
        key=_new_idempotency_key(),
        is_slow=True,
    )


def rescore(rescore_id: str, *, offset: int = 0, limit: int = 100, wait_s: float = 0) -> ApiCall[Rescore]:
    """Returns a re-score, after waiting up to `wait_s` seconds for it to stop running. For maintainers.

    `offset` and `limit` select the page of its `changes` and `ranks`.
    """
    params = {"offset": offset, "limit": limit}
    return ApiCall("GET", _path("rescores", rescore_id), Rescore.model_validate_json, params, wait_s=wait_s)


def rescores() -> ApiCall[list[Rescore]]:
    """Returns the latest 100 re-scores, the newest first, without their reports. For maintainers."""
    return ApiCall("GET", "/v1/rescores", lambda body: RescoreList.model_validate_json(body).items)


def cancel_rescore(rescore_id: str) -> ApiCall[Rescore]:
    """Stops a re-score that is running, or rejects one that awaits review. For maintainers."""
    return ApiCall("DELETE", _path("rescores", rescore_id), Rescore.model_validate_json)


def publish_rescore(rescore_id: str) -> ApiCall[Rescore]:
    """Makes the results of a re-score that awaits review the current ones. For maintainers."""
    return ApiCall(
        "POST", _path("rescores", rescore_id, "publish"), Rescore.model_validate_json, is_slow=True
    )


def roll_back_rescore(rescore_id: str) -> ApiCall[Rescore]:
    """Restores the results that a published re-score replaced. For maintainers."""
    return ApiCall(
        "POST", _path("rescores", rescore_id, "rollback"), Rescore.model_validate_json, is_slow=True
    )


def disqualify(submission_id: str, reason: str) -> ApiCall[Submission]:
    """Takes a submission off every leaderboard, and returns it. For maintainers.

    Anyone who can see the submission can read `reason`.
    """
    return _ruling_call(submission_id, "disqualify", reason)


def reinstate(submission_id: str, reason: str) -> ApiCall[Submission]:
    """Undoes a submission's disqualification, records `reason` and returns the submission.

    For maintainers.
    """
    return _ruling_call(submission_id, "reinstate", reason)


def replay(evaluation_id: str, *, wait_s: float = 0) -> ApiCall[Evaluation]:
    """Runs an evaluation again with the same seed and version of the problem. For maintainers.

    Returns the new evaluation, after waiting up to `wait_s` seconds for it to end. The submission's result
    does not change.
    """
    path = _path("evaluations", evaluation_id, "replay")
    return ApiCall("POST", path, Evaluation.model_validate_json, key=_new_idempotency_key(), wait_s=wait_s)


def evaluation(evaluation_id: str, *, wait_s: float = 0) -> ApiCall[Evaluation]:
    """Returns an evaluation, after waiting up to `wait_s` seconds for it to be done or cancelled."""
    return ApiCall("GET", _path("evaluations", evaluation_id), Evaluation.model_validate_json, wait_s=wait_s)


def create_key(name: str, **fields: Any) -> ApiCall[NewKey]:
    """Creates an API key, and returns it with its secret, which is shown only this once. For maintainers.

    `fields` are `role`, `team` and the quotas of `set_quota`. If an answer is lost and the call is retried,
    an extra key is left whose secret nobody has.
    """
    body = _json(validated(KeyRequest, {"name": name, **fields}))
    return ApiCall("POST", "/v1/keys", NewKey.model_validate_json, body=body)


def keys() -> ApiCall[list[Key]]:
    """Returns every API key, without its secret. For maintainers."""
    return ApiCall("GET", "/v1/keys", lambda body: KeyList.model_validate_json(body).items)


def set_quota(key_id: str, **limits: int | None) -> ApiCall[Key]:
    """Changes a key's quotas, and returns the key. For maintainers.

    `limits` are `per_minute`, `max_queued` and `gpu_s_per_day`. None removes a limit, and one that is left
    out stays as it is.
    """
    body = _json(validated(Quota, limits))
    return ApiCall("POST", _path("keys", key_id, "quota"), Key.model_validate_json, body=body)


def revoke_key(key_id: str, *, cancel: bool = False) -> ApiCall[Key]:
    """Revokes a key, and returns it. For maintainers.

    With `cancel`, the unfinished submissions that were sent with the key are cancelled too.
    """
    return ApiCall("DELETE", _path("keys", key_id), Key.model_validate_json, {"cancel": cancel}, is_slow=True)


def actions(*, cursor: int | None = None, limit: int = 100) -> ApiCall[ActionPage]:
    """Returns one page of up to `limit` maintainers' actions, the newest first. For maintainers.

    `cursor` is the previous page's `next`.
    """
    return ApiCall("GET", "/v1/actions", ActionPage.model_validate_json, {"cursor": cursor, "limit": limit})


def _ruling_call(submission_id: str, action: str, reason: str) -> ApiCall[Submission]:
    body = _json(validated(Reason, {"reason": reason}))
    return ApiCall(
        "POST", _path("submissions", submission_id, action), Submission.model_validate_json, body=body
    )


def _json(model: BaseModel) -> bytes:
    return json.dumps(model.model_dump(mode="json", exclude_unset=True)).encode()


def _batch_line(request: Request | str) -> bytes:
    """Returns a request as one line of a batch.

    What cannot be sent becomes `null`, which keeps its position.
    """
    if isinstance(request, str):
        return request.encode(errors="surrogatepass").replace(b"\n", b" ").strip() or b"null"
    if isinstance(request, SubmissionRequest):
        return _json(request)
    try:
        return json.dumps(dict(request)).encode()
    except (TypeError, ValueError):
        return b"null"


def _new_idempotency_key() -> str:
    return secrets.token_hex(16)


def _path(collection: str, name: str, action: str = "") -> str:
    """Returns the URL path of a named object.

    An empty name becomes "-", or it would address the collection.
    """
    path = f"/v1/{collection}/{quote(name, safe='', errors='replace') or '-'}"
    return f"{path}/{action}" if action else path
