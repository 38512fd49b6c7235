"""A reward for training on kernels, with adapters for verl, TRL and slime.

Each function takes a model's raw reply and a task: a problem's name, or the text of a reference. The service
is the one that `KERNELJUDGE_URL` and `KERNELJUDGE_TOKEN` name. None of those frameworks is imported.
"""

import asyncio
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import Any

from kerneljudge._client.api_call import validated
from kerneljudge._client.sync import Client
from kerneljudge.errors import KernelJudgeError, RequestRefused
from kerneljudge.models.results import Result, Verdict
from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge.settings import ClientSettings

__all__ = ["compute_score", "judge_reply", "reward_of", "slime_reward", "trl_reward"]

_log = logging.getLogger(__name__)

_FOR_BEING_RIGHT = 0.3  # So that a slow right kernel beats a wrong one.
_MAX_SPEEDUP = 10.0
_RETRY_S = 3600  # A quota or a restart of the service must not end a training run.
_AT_ONCE = 256
_TOO_MANY_REQUESTS = 429

Fields = Mapping[str, Any]
Reward = Callable[[Result], float | None]


def reward_of(result: Result) -> float | None:
    """Returns 0 if the kernel is at fault, and 0.3 plus its speed-up, up to 10, if it is right.

    Returns None if the result says nothing of the kernel. Such a sample should be skipped.
    """
    if not result.verdict.judges_submission or (result.is_accepted and result.degenerate):
        return None
    return _FOR_BEING_RIGHT + min(result.speedup or 0, _MAX_SPEEDUP) if result.is_accepted else 0.0


def judge_reply(reply: str, task: str | Fields, **fields: Any) -> Result:
    """Judges a model's reply, and keeps it off the leaderboards.

    `task` is a problem's name, the text of a reference, or a mapping of request fields. `fields` are more of
    those, such as `hardware` or `metadata`. A reply that is empty or too long is an `invalid_submission`,
    since skipping it would teach a model to write more of them. A fault of the caller's, such as an unknown
    problem, raises.
    """
    named = {"reference" if "\n" in task else "problem": task} if isinstance(task, str) else task
    given = {
        "compete": False,
        **fields,
        **{name: value for name, value in named.items() if value is not None},
    }
    validated(SubmissionRequest, given | {"source": "pass"})  # From here on, only the reply can be invalid.
    try:
        request = validated(SubmissionRequest, given | {"source": reply})
    except RequestRefused as error:
        return Result.refusal(Verdict.INVALID_SUBMISSION, f"The reply cannot be judged. {error}")
    result = _evaluate(request)
    return _evaluate(request) if result.verdict is Verdict.SYSTEM_ERROR else result


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str | Fields,
    extra_info: Fields | None = None,
    *,
    request: Fields | None = None,
    null_reward: float = 0.0,
    reward: Reward = reward_of,
    **_others: Any,
) -> dict[str, float]:
    """The reward function for verl. `ground_truth` is the task, and `request` holds more request fields.

    verl cannot skip a sample, so one with no reward gets `null_reward`, and `unjudged` is 1.
    """
    metadata = {"data_source": str(data_source), **_scalars(extra_info or {}, "index", "split")}
    result = judge_reply(solution_str, ground_truth, **_with_metadata(request, metadata))
    value = reward(result)
    return {
        "score": null_reward if value is None else value,
        "acc": float(result.is_accepted),
        "speedup": result.speedup or 0.0,
        "unjudged": float(value is None),
    }


def trl_reward(
    completions: Sequence[str | Sequence[Fields]],
    *,
    problem: Sequence[str | None] = (),
    reference: Sequence[str | None] = (),
    request: Fields | None = None,
    reward: Reward = reward_of,
    **others: Any,
) -> list[float | None]:
    """The reward function for TRL, which skips a sample whose reward is None.

    The data set needs a column `problem` or `reference`. Give `request` with `functools.partial`.
    """
    if not (problem or reference):
        raise KernelJudgeError(
            "The data set needs a column `problem`, with names, or `reference`, with code."
        )
    none = [None] * len(completions)
    tasks = [
        {"problem": name or None, "reference": text or None}
        for name, text in zip(problem or none, reference or none, strict=True)
    ]
    state = others.get("trainer_state")
    fields = _with_metadata(request, {} if state is None else {"step": state.global_step})
    judge = functools.partial(judge_reply, **fields)
    results = list(_threads(os.getpid()).map(judge, map(_last_reply, completions), tasks))
    rewards = list(map(reward, results))
    if results and (log_metric := others.get("log_metric")):
        log_metric("kerneljudge/accepted", fmean(result.is_accepted for result in results))
        log_metric("kerneljudge/unjudged", fmean(value is None for value in rewards))
    return rewards


async def slime_reward(
    args: Any, sample: Any, *, request: Fields | None = None, reward: Reward = reward_of, **_others: Any
) -> float | list[float]:
    """The reward function for slime, for one sample or a list. A sample's `label` is its task.

    A sample with no reward gets `remove_sample`, which keeps it out of the loss. In a list it gets the mean
    of the others, so that it moves no baseline, and alone it gets 0.
    """
    samples, loop = sample if isinstance(sample, list) else [sample], asyncio.get_running_loop()

    def judge(one: Any) -> float | None:
        if not one.label:
            raise KernelJudgeError(
                "A sample's label must be a problem's name or a reference. Set --label-key."
            )
        fields = _with_metadata(request, _scalars(vars(one), "index", "group_index"))
        return reward(judge_reply(one.response, one.label, **fields))

    values = await asyncio.gather(
        *(loop.run_in_executor(_threads(os.getpid()), judge, one) for one in samples)
    )
    mean = fmean([value for value in values if value is not None] or [0.0])
    for one, value in zip(samples, values, strict=True):
        if value is None:
            one.remove_sample = True
    rewards = [mean if value is None else value for value in values]
    return rewards if isinstance(sample, list) else rewards[0]


def _evaluate(request: SubmissionRequest) -> Result:
    settings = ClientSettings()
    token = settings.token and settings.token.get_secret_value()
    try:
        submission = _client(settings.url, token, os.getpid()).evaluate(request)
    except RequestRefused as error:
        if error.status != _TOO_MANY_REQUESTS:
            raise
        _log.warning("A sample was not judged: %s", error)
        return Result.refusal(Verdict.SYSTEM_ERROR, str(error))
    return submission.result or Result.refusal(Verdict.SYSTEM_ERROR, "The submission was cancelled.")


@functools.cache
def _client(url: str, token: str | None, _process: int) -> Client:
    """Returns a client that waits long for its service, once that has answered. A fork needs its own."""
    with Client(url, token) as impatient:
        impatient.health()
    return Client(url, token, retry_s=_RETRY_S)


@functools.cache
def _threads(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_AT_ONCE, "kerneljudge")


def _with_metadata(request: Fields | None, metadata: Fields) -> dict[str, Any]:
    """Returns the request's fields, with what the framework knows of a sample added to their `metadata`."""
    fields = {name: _plain(value) for name, value in (request or {}).items()}
    return fields | {"metadata": {**metadata, **(fields.get("metadata") or {})} or None}


def _plain(value: Any) -> Any:
    """Returns dictionaries and lists in place of a configuration's own containers."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, Sequence) and not isinstance(value, str) else value


def _scalars(known: Fields, *names: str) -> dict[str, int | str]:
    """Returns those of the named values that are present. An integer may be one of NumPy's."""
    present = {name: known[name] for name in names if known.get(name) is not None}
    return {
        name: int(value) if hasattr(value, "__index__") else str(value) for name, value in present.items()
    }


def _last_reply(completion: str | Sequence[Fields]) -> str:
    """Returns the text, or in a conversation that of the model's last message."""
    if isinstance(completion, str):
        return completion
    contents = [message.get("content") for message in completion if message.get("role") == "assistant"]
    last = next(filter(None, reversed(contents)), "")
    return last if isinstance(last, str) else "".join(part.get("text", "") for part in last)
