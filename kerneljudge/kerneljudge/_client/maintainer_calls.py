"""The maintainers' routes, each as a function that describes a request. `calls` explains the scheme."""

import json
from collections.abc import Mapping
from typing import Any

from kerneljudge._client.api_call import ApiCall, json_body, new_idempotency_key, path_of, validated
from kerneljudge.models.evaluations import Evaluation, Reason
from kerneljudge.models.keys import ActionPage, Key, KeyList, KeyRequest, NewKey, Quota
from kerneljudge.models.problems import ProblemUpdate, PushedProblem, PushedProblems
from kerneljudge.models.pruning import PruneReport, PruneRequest
from kerneljudge.models.rescores import Rescore, RescoreList, RescoreRequest, Rollback
from kerneljudge.models.submissions import Submission


def put_problem(name: str, source: str | None = None, **fields: Any) -> ApiCall[PushedProblem]:
    """Adds a problem, or replaces it, from the text of its file. For maintainers.

    `fields` are `draft`, `opens_at`, `closes_at` and `reason`. In place of `source`, `version` may name a
    text that the problem has had. With neither, only its times change.
    """
    body = json_body(validated(ProblemUpdate, {"source": source, **fields}))
    return ApiCall(
        "PUT", path_of("problems", name), PushedProblem.model_validate_json, body=body, is_slow=True
    )


def put_problems(sources: Mapping[str, str], **fields: Any) -> ApiCall[list[PushedProblem]]:
    """Adds or replaces up to 10,000 problems, from a mapping of names to texts. For maintainers.

    `fields` are those of `put_problem`, and apply to all. Returns an outcome for each problem. One that is
    refused does not stop the others.
    """
    shared = validated(ProblemUpdate, {**fields, "source": ""}).model_dump(mode="json", exclude_unset=True)
    items = [shared | {"name": name, "source": source} for name, source in sources.items()]
    return ApiCall(
        "PUT",
        "/v1/problems",
        lambda body: PushedProblems.model_validate_json(body).items,
        body=json.dumps({"problems": items}).encode(),
        is_slow=True,
    )


def retire_problem(name: str, *, draft: bool = False) -> ApiCall[None]:
    """Retires a problem, whose boards remain. With `draft`, only its draft goes. For maintainers."""
    return ApiCall("DELETE", path_of("problems", name), lambda _: None, {"draft": draft or None})


def start_rescore(**fields: Any) -> ApiCall[Rescore]:
    """Starts judging stored submissions again, and returns the re-score without waiting. For maintainers.

    `fields` are those of `RescoreRequest`, such as `problem="softmax"` or `stale=True`.
    """
    body = json_body(validated(RescoreRequest, fields))
    return ApiCall(
        "POST",
        "/v1/rescores",
        Rescore.model_validate_json,
        body=body,
        key=new_idempotency_key(),
        is_slow=True,
    )


def rescore(rescore_id: str, *, offset: int = 0, limit: int = 100, wait_s: float = 0) -> ApiCall[Rescore]:
    """Returns a re-score, after waiting up to `wait_s` seconds for it to stop running. For maintainers.

    `offset` and `limit` select the page of its `changes` and `ranks`.
    """
    params = {"offset": offset, "limit": limit}
    return ApiCall("GET", path_of("rescores", rescore_id), Rescore.model_validate_json, params, wait_s=wait_s)


def rescores() -> ApiCall[list[Rescore]]:
    """Returns the latest 100 re-scores, the newest first, without their reports. For maintainers."""
    return ApiCall("GET", "/v1/rescores", lambda body: RescoreList.model_validate_json(body).items)


def cancel_rescore(rescore_id: str) -> ApiCall[Rescore]:
    """Stops a re-score that is running, or rejects one that awaits review. For maintainers."""
    return ApiCall("DELETE", path_of("rescores", rescore_id), Rescore.model_validate_json)


def publish_rescore(rescore_id: str) -> ApiCall[Rescore]:
    """Makes the results of a re-score that awaits review the current ones. For maintainers."""
    return ApiCall(
        "POST", path_of("rescores", rescore_id, "publish"), Rescore.model_validate_json, is_slow=True
    )


def roll_back_rescore(rescore_id: str, reason: str | None = None) -> ApiCall[Rescore]:
    """Restores the results and the problems' versions that a published re-score replaced. For maintainers.

    The leaderboards show `reason`.
    """
    path, body = (
        path_of("rescores", rescore_id, "rollback"),
        json_body(validated(Rollback, {"reason": reason})),
    )
    return ApiCall("POST", path, Rescore.model_validate_json, body=body, is_slow=True)


def disqualify(submission_id: str, reason: str, *, only_this: bool = False) -> ApiCall[Submission]:
    """Takes a submission off every leaderboard, and returns it. For maintainers.

    Unless `only_this` is set, that covers the problem's other submissions with the same code, also those
    that are sent later. Anyone who can see the submission or its leaderboard can read `reason`.
    """
    return _ruling_call(submission_id, "disqualify", {"reason": reason, "only_this": only_this})


def reinstate(submission_id: str, reason: str, *, only_this: bool = False) -> ApiCall[Submission]:
    """Undoes a submission's disqualification, records `reason` and returns the submission. For maintainers.

    Unless `only_this` is set, that covers the problem's other submissions with the same code.
    """
    return _ruling_call(submission_id, "reinstate", {"reason": reason, "only_this": only_this})


def replay(evaluation_id: str, *, wait_s: float = 0) -> ApiCall[Evaluation]:
    """Runs an evaluation again with the same seed and version of the problem. For maintainers.

    Returns the new evaluation, after waiting up to `wait_s` seconds for it to end. The submission's result
    does not change.
    """
    path = path_of("evaluations", evaluation_id, "replay")
    return ApiCall("POST", path, Evaluation.model_validate_json, key=new_idempotency_key(), wait_s=wait_s)


def prune_step(**fields: Any) -> ApiCall[PruneReport]:
    """Does a few seconds of `prune`, and reports the `cursor` to go on from. For maintainers."""
    body = json_body(validated(PruneRequest, fields))
    return ApiCall("POST", "/v1/prune", PruneReport.model_validate_json, body=body, is_slow=True)


def create_key(name: str, **fields: Any) -> ApiCall[NewKey]:
    """Creates an API key, and returns it with its secret, which is shown only this once. For maintainers.

    `fields` are `role`, `team` and the quotas of `set_quota`. If an answer is lost and the call is retried,
    an extra key is left whose secret nobody has.
    """
    body = json_body(validated(KeyRequest, {"name": name, **fields}))
    return ApiCall("POST", "/v1/keys", NewKey.model_validate_json, body=body)


def keys() -> ApiCall[list[Key]]:
    """Returns every API key, without its secret. For maintainers."""
    return ApiCall("GET", "/v1/keys", lambda body: KeyList.model_validate_json(body).items)


def set_quota(key_id: str, **limits: int | None) -> ApiCall[Key]:
    """Changes a key's quotas, and returns the key. For maintainers.

    `limits` are `per_minute`, `max_queued`, `gpu_s_per_day` and `reads_per_minute`. None removes a limit, and
    one that is left out stays as it is.
    """
    body = json_body(validated(Quota, limits))
    return ApiCall("POST", path_of("keys", key_id, "quota"), Key.model_validate_json, body=body)


def revoke_key(key_id: str, *, cancel: bool = False) -> ApiCall[Key]:
    """Revokes a key, and returns it. For maintainers.

    With `cancel`, the unfinished submissions that were sent with the key are cancelled too.
    """
    return ApiCall(
        "DELETE", path_of("keys", key_id), Key.model_validate_json, {"cancel": cancel}, is_slow=True
    )


def actions(*, cursor: int | None = None, limit: int = 100) -> ApiCall[ActionPage]:
    """Returns one page of up to `limit` maintainers' actions, the newest first. For maintainers.

    `cursor` is the previous page's `next`.
    """
    return ApiCall("GET", "/v1/actions", ActionPage.model_validate_json, {"cursor": cursor, "limit": limit})


def _ruling_call(submission_id: str, action: str, fields: Mapping[str, object]) -> ApiCall[Submission]:
    path, body = path_of("submissions", submission_id, action), json_body(validated(Reason, fields))
    return ApiCall("POST", path, Submission.model_validate_json, body=body, is_slow=True)
