"""`AsyncClient`, the client for asyncio. Its methods that send a single request are defined in `calls`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import anyio
import httpx

from kerneljudge._client import calls, maintainer_calls
from kerneljudge._client.api_call import ApiCall, describe_as
from kerneljudge._client.calls import Request
from kerneljudge._client.progress import progress_bar
from kerneljudge._client.retry import Endpoint
from kerneljudge._client.transport import httpx_options, translating_errors
from kerneljudge.errors import KernelJudgeError, RequestRefused
from kerneljudge.models.batches import BatchItem, BatchStatus
from kerneljudge.models.pruning import PruneReport
from kerneljudge.models.submissions import Submission

P = ParamSpec("P")
T = TypeVar("T")

LONG_POLL_S = 60
CANCEL_TIMEOUT_S = 2
"""How long an interrupted client tries to cancel the submission that it was waiting for."""
_SINGLE_REQUEST_ERRORS = (400, 404, 413, 422)
"""The HTTP statuses that reject only one request of many. Any other, such as 401, would reject them all."""


def _method_for(
    build: Callable[P, ApiCall[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Returns a method that passes its arguments to `build`, sends that call and returns its answer."""

    async def method(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await self._send(build(*arguments, **options))

    describe_as(method, build)
    return method


class AsyncClient:
    """A client of a kerneljudge service for asyncio, with the same arguments and methods as `Client`.

    Use it as an asynchronous context manager:

        async with AsyncClient() as client:
            submission = await client.evaluate(problem="softmax", source=text)
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_s: float | None = None
    ) -> None:
        self._endpoint = Endpoint.of(url, token, retry_s)
        self._http = httpx.AsyncClient(**httpx_options(self._endpoint.url, self._endpoint.token))

    # Each of these methods has the parameters and the docstring of the function that it names.
    submit = _method_for(calls.submit)
    get = _method_for(calls.get)
    cancel = _method_for(calls.cancel)
    submission_page = _method_for(calls.submission_page)
    history = _method_for(calls.history)
    submit_batch = _method_for(calls.submit_batch)
    batch = _method_for(calls.batch)
    cancel_batch = _method_for(calls.cancel_batch)
    resume_batch = _method_for(calls.resume_batch)
    problems = _method_for(calls.problems)
    problem = _method_for(calls.problem)
    leaderboard = _method_for(calls.leaderboard)
    records = _method_for(calls.records)
    overall = _method_for(calls.overall)
    queue = _method_for(calls.queue)
    health = _method_for(calls.health)
    put_problem = _method_for(maintainer_calls.put_problem)
    put_problems = _method_for(maintainer_calls.put_problems)
    retire_problem = _method_for(maintainer_calls.retire_problem)
    start_rescore = _method_for(maintainer_calls.start_rescore)
    rescore = _method_for(maintainer_calls.rescore)
    rescores = _method_for(maintainer_calls.rescores)
    cancel_rescore = _method_for(maintainer_calls.cancel_rescore)
    publish_rescore = _method_for(maintainer_calls.publish_rescore)
    roll_back_rescore = _method_for(maintainer_calls.roll_back_rescore)
    disqualify = _method_for(maintainer_calls.disqualify)
    reinstate = _method_for(maintainer_calls.reinstate)
    replay = _method_for(maintainer_calls.replay)
    evaluation = _method_for(calls.evaluation)
    prune_step = _method_for(maintainer_calls.prune_step)
    create_key = _method_for(maintainer_calls.create_key)
    keys = _method_for(maintainer_calls.keys)
    set_quota = _method_for(maintainer_calls.set_quota)
    revoke_key = _method_for(maintainer_calls.revoke_key)
    actions = _method_for(maintainer_calls.actions)

    async def evaluate(self, request: Request | None = None, **fields: Any) -> Submission:
        """Submits a kernel, waits until it is done or cancelled, and returns the submission with its result.

        Pass a `SubmissionRequest`, its fields as keywords, or both, in which case the keywords win.
        Cancelling the task cancels the submission.
        """
        submission = await self.submit(calls.merged(request, fields))
        try:
            while not submission.status.is_final:
                submission = await self.get(submission.id, wait_s=LONG_POLL_S)
        except asyncio.CancelledError:
            with anyio.move_on_after(CANCEL_TIMEOUT_S, shield=True), contextlib.suppress(KernelJudgeError):
                await self.cancel(submission.id)
            raise
        return submission

    async def evaluate_many(
        self, requests: Iterable[Request], *, concurrency: int = 32, progress: bool | None = None
    ) -> list[BatchItem]:
        """Evaluates many requests, at most `concurrency` at once, and returns an item for each, in order.

        An invalid request does not stop the others: its item has an `error`. By default, progress is shown
        only on a terminal or in a notebook. `progress` turns it on or off everywhere.
        """
        if concurrency < 1:
            raise KernelJudgeError("concurrency must be at least 1.")
        numbered = list(enumerate(requests))
        remaining, items = iter(numbered), list[BatchItem]()

        async def evaluate_remaining(show: Callable[[int], None]) -> None:
            for position, request in remaining:
                items.append(await self._evaluate_item(position, request))
                show(len(items))

        with progress_bar(len(numbered), shown=progress) as show:
            try:
                async with anyio.create_task_group() as group:
                    for _ in range(min(concurrency, len(numbered))):
                        group.start_soon(evaluate_remaining, show)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from errors.exceptions[0].__cause__
        return sorted(items, key=lambda item: item.position)

    async def batch_results(self, batch_id: str, *, after: int = 0) -> AsyncIterator[BatchItem]:
        """Yields each item of a batch as it finishes, until the batch ends.

        `after` is a `cursor` to resume at.
        """
        while True:
            page = await self.batch(batch_id, after=after, wait_s=LONG_POLL_S)
            for item in page.results:
                yield item
            if page.status is not BatchStatus.RUNNING and not page.has_more:
                return
            after = page.cursor

    async def submissions(self, *, source: bool = False, **filters: Any) -> AsyncIterator[Submission]:
        """Yields every submission that matches `filters`, the newest first.

        `filters` are the fields of `Selection`. With `source`, each submission includes its source if the
        caller may see it.
        """
        cursor = None
        while True:
            page = await self.submission_page(cursor=cursor, source=source, **filters)
            for submission in page.items:
                yield submission
            if (cursor := page.next) is None:
                return

    async def prune(self, **fields: Any) -> PruneReport:
        """Deletes finished submissions, but none that a board, a ruling or a rollback needs. For maintainers.

        `fields` are `older_than_days`, `tag`, `team` and `dry_run`. Returns how many were deleted and kept.
        """
        report = await self.prune_step(**fields)
        while report.next is not None:
            report = report.followed_by(await self.prune_step(**fields | {"cursor": report.next}))
        return report

    async def close(self) -> None:
        """Closes the client's connections. Leaving an `async with` block does the same."""
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _evaluate_item(self, position: int, request: Request) -> BatchItem:
        try:
            return BatchItem(position=position, submission=await self.evaluate(request))
        except RequestRefused as error:
            if error.status not in _SINGLE_REQUEST_ERRORS:
                raise
            return BatchItem(position=position, error=str(error))

    async def _send(self, call: ApiCall[T]) -> T:
        """Sends a call, with retries, and returns its parsed answer."""
        endpoint, backoff = self._endpoint, self._endpoint.new_backoff()
        while True:
            try:
                with translating_errors(endpoint.url):
                    return endpoint.read(call, await self._http.request(**endpoint.arguments(call)))
            except KernelJudgeError as error:
                await asyncio.sleep(backoff.pause_s(error))
