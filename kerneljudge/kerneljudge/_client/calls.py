"""The users' routes, each as a function that describes a request without sending it.

`Client` and `AsyncClient` have the same methods, and differ only in how they wait. So each route is written
once, here, as a function that returns a `Call`, and each client turns that function into a method:

    submit = _method_for(calls.submit)

`client.submit(request)` then runs `calls.submit(request)`, sends the `Call` with retries, and returns the
parsed answer. The method takes its parameters and its docstring from the function, which is why the
docstrings below describe what the method does.

To add a route, write its function here, or in `maintainer_calls`, and add one such line to each client.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from kerneljudge._client.api_call import ApiCall, json_body, new_idempotency_key, path_of, validated
from kerneljudge.errors import RequestRefused
from kerneljudge.models.batches import JSON_LINES, MAX_BATCH_BYTES, Batch
from kerneljudge.models.boards import BoardRecords, Leaderboard, Overall
from kerneljudge.models.evaluations import Evaluation, QueueState, SubmissionHistory
from kerneljudge.models.problems import ProblemDetail, ProblemList, ProblemSummary
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Submission, SubmissionPage, SubmissionRequest
from kerneljudge.models.worker_protocol import Health

Request = SubmissionRequest | Mapping[str, Any]
"""A `SubmissionRequest`, or a mapping of its fields."""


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
    body, key = json_body(validated(SubmissionRequest, request)), idempotency_key or new_idempotency_key()
    return ApiCall(
        "POST", "/v1/submissions", Submission.model_validate_json, body=body, key=key, wait_s=wait_s
    )


def get(submission_id: str, *, wait_s: float = 0, source: bool = False) -> ApiCall[Submission]:
    """Returns a submission, after waiting up to `wait_s` seconds for it to be done or cancelled.

    With `source`, it includes its source, the code that was judged and the rest of its request, if the caller
    may see them.
    """
    path, params = path_of("submissions", submission_id), {"source": source or None}
    return ApiCall("GET", path, Submission.model_validate_json, params, wait_s=wait_s)


def cancel(submission_id: str) -> ApiCall[Submission]:
    """Cancels a submission that is queued or running, and returns it.

    Raises `RequestRefused` if it is done.
    """
    return ApiCall("DELETE", path_of("submissions", submission_id), Submission.model_validate_json)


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
        "GET", path_of("submissions", submission_id, "history"), SubmissionHistory.model_validate_json
    )


def submit_batch(requests: Iterable[Request | str], *, idempotency_key: str | None = None) -> ApiCall[Batch]:
    """Sends up to 10,000 requests as one batch, and returns the batch without waiting for its results.

    Each request is a `SubmissionRequest`, a mapping of its fields or a line of JSON. An invalid one does not
    fail the batch: it becomes an item with an `error`, at its position. Sending the same requests with the
    same `idempotency_key` again returns the first batch. `batch_results` yields the results.
    """
    body, key = b"\n".join(map(_batch_line, requests)), idempotency_key or new_idempotency_key()
    if len(body) > MAX_BATCH_BYTES:
        raise RequestRefused(413, f"The batch is larger than {MAX_BATCH_BYTES >> 20} MiB. Split it.")
    return ApiCall("POST", "/v1/batches", Batch.model_validate_json, {}, body, JSON_LINES, key, is_slow=True)


def batch(batch_id: str, *, after: int | None = None, limit: int = 100, wait_s: float = 0) -> ApiCall[Batch]:
    """Returns a batch's progress and summary, with a page of up to `limit` results.

    `after` is 0 or the previous page's `cursor`. The call waits up to `wait_s` seconds for a result that
    follows `after` or, if `after` is not given, for the end of the batch.
    """
    params = {"after": after, "limit": limit}
    return ApiCall("GET", path_of("batches", batch_id), Batch.model_validate_json, params, wait_s=wait_s)


def cancel_batch(batch_id: str) -> ApiCall[Batch]:
    """Cancels the items of a batch that are not done, and returns the batch."""
    return ApiCall("DELETE", path_of("batches", batch_id), Batch.model_validate_json)


def resume_batch(batch_id: str) -> ApiCall[Batch]:
    """Submits again the items that were cancelled or failed through no fault of theirs. Returns the batch."""
    return ApiCall("POST", path_of("batches", batch_id, "resume"), Batch.model_validate_json, is_slow=True)


def problems(search: str | None = None) -> ApiCall[list[ProblemSummary]]:
    """Returns a summary of every problem, or of those with all words of `search` in their name or summary."""
    params = {"search": search}
    return ApiCall("GET", "/v1/problems", lambda body: ProblemList.model_validate_json(body).items, params)


def problem(name: str, hardware: str | None = None, *, version: str | None = None) -> ApiCall[ProblemDetail]:
    """Returns a problem with its cases and a statement that is ready to use in a prompt.

    The statement names `hardware`, or by default the hardware of the connected workers. `version` selects
    another version than the current one.
    """
    params = {"hardware": hardware, "version": version}
    return ApiCall("GET", path_of("problems", name), ProblemDetail.model_validate_json, params)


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
    return ApiCall("GET", path_of("leaderboards", problem), Leaderboard.model_validate_json, params)


def records(
    problem: str, hardware: str | None = None, *, version: str | None = None
) -> ApiCall[BoardRecords]:
    """Returns the history of a leaderboard: its best result over time, and its other changes.

    The arguments select a board as in `leaderboard`.
    """
    params = {"hardware": hardware, "version": version}
    return ApiCall("GET", path_of("records", problem), BoardRecords.model_validate_json, params)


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


def evaluation(evaluation_id: str, *, wait_s: float = 0) -> ApiCall[Evaluation]:
    """Returns an evaluation, after waiting up to `wait_s` seconds for it to be done or cancelled."""
    return ApiCall(
        "GET", path_of("evaluations", evaluation_id), Evaluation.model_validate_json, wait_s=wait_s
    )


def _batch_line(request: Request | str) -> bytes:
    """Returns a request as one line of a batch.

    What cannot be sent becomes `null`, which keeps its position.
    """
    if isinstance(request, str):
        return request.encode(errors="surrogatepass").replace(b"\n", b" ").strip() or b"null"
    if isinstance(request, SubmissionRequest):
        return json_body(request)
    try:
        return json.dumps(dict(request)).encode()
    except (TypeError, ValueError):
        return b"null"
