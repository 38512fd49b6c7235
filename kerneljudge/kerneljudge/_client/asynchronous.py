"""The Python client for asyncio. `Client` describes its methods."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import anyio
import httpx

from kerneljudge._client import calls
from kerneljudge._client.calls import Call, Request
from kerneljudge._client.progress import progress_bar
from kerneljudge._client.retry import Endpoint
from kerneljudge._client.transport import options_for, reaching
from kerneljudge.errors import KernelJudgeError, RequestRefused
from kerneljudge.models.batches import BatchItem, BatchStatus
from kerneljudge.models.submissions import Submission

P = ParamSpec("P")
T = TypeVar("T")

POLL_S = 60
PARTING_S = 2
"""How long an interrupted client tries to cancel what it was waiting for."""
_OF_THE_ITEM = (400, 404, 413, 422)


def _sends(build: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await self._send(build(*arguments, **options))

    calls.describe_as(method, build)
    return method


class AsyncClient:
    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_s: float | None = None
    ) -> None:
        self._endpoint = Endpoint.of(url, token, retry_s)
        self._http = httpx.AsyncClient(**options_for(self._endpoint.url, self._endpoint.token))

    submit = _sends(calls.submit)
    get = _sends(calls.get)
    cancel = _sends(calls.cancel)
    submission_page = _sends(calls.submission_page)
    history = _sends(calls.history)
    submit_batch = _sends(calls.submit_batch)
    batch = _sends(calls.batch)
    cancel_batch = _sends(calls.cancel_batch)
    resume_batch = _sends(calls.resume_batch)
    problems = _sends(calls.problems)
    problem = _sends(calls.problem)
    leaderboard = _sends(calls.leaderboard)
    records = _sends(calls.records)
    overall = _sends(calls.overall)
    queue = _sends(calls.queue)
    health = _sends(calls.health)
    start_rescore = _sends(calls.start_rescore)
    rescore = _sends(calls.rescore)
    rescores = _sends(calls.rescores)
    cancel_rescore = _sends(calls.cancel_rescore)
    publish_rescore = _sends(calls.publish_rescore)
    roll_back_rescore = _sends(calls.roll_back_rescore)
    disqualify = _sends(calls.disqualify)
    reinstate = _sends(calls.reinstate)
    replay = _sends(calls.replay)
    evaluation = _sends(calls.evaluation)
    create_key = _sends(calls.create_key)
    keys = _sends(calls.keys)
    set_quota = _sends(calls.set_quota)
    revoke_key = _sends(calls.revoke_key)
    actions = _sends(calls.actions)

    async def evaluate(self, request: Request | None = None, **fields: Any) -> Submission:
        submission = await self.submit(calls.merged(request, fields))
        try:
            while not submission.status.is_final:
                submission = await self.get(submission.id, wait_s=POLL_S)
        except asyncio.CancelledError:
            with anyio.move_on_after(PARTING_S, shield=True), contextlib.suppress(KernelJudgeError):
                await self.cancel(submission.id)
            raise
        return submission

    async def evaluate_many(
        self, requests: Iterable[Request], *, concurrency: int = 32, progress: bool | None = None
    ) -> list[BatchItem]:
        if concurrency < 1:
            raise KernelJudgeError("concurrency must be at least 1.")
        numbered = list(enumerate(requests))
        left, items = iter(numbered), list[BatchItem]()

        async def work(show: Callable[[int], None]) -> None:
            for position, request in left:
                items.append(await self._item(position, request))
                show(len(items))

        with progress_bar(len(numbered), shown=progress) as show:
            try:
                async with anyio.create_task_group() as group:
                    for _ in range(min(concurrency, len(numbered))):
                        group.start_soon(work, show)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from errors.exceptions[0].__cause__
        return sorted(items, key=lambda item: item.position)

    async def batch_results(self, batch_id: str, *, after: int = 0) -> AsyncIterator[BatchItem]:
        while True:
            page = await self.batch(batch_id, after=after, wait_s=POLL_S)
            for item in page.results:
                yield item
            if page.status is not BatchStatus.RUNNING and not page.has_more:
                return
            after = page.cursor

    async def submissions(self, *, source: bool = False, **filters: Any) -> AsyncIterator[Submission]:
        cursor = None
        while True:
            page = await self.submission_page(cursor=cursor, source=source, **filters)
            for submission in page.items:
                yield submission
            if (cursor := page.next) is None:
                return

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _item(self, position: int, request: Request) -> BatchItem:
        try:
            return BatchItem(position=position, submission=await self.evaluate(request))
        except RequestRefused as error:
            if error.status not in _OF_THE_ITEM:
                raise
            return BatchItem(position=position, error=str(error))

    async def _send(self, call: Call[T]) -> T:
        endpoint, pause_s = self._endpoint, self._endpoint.pauses()
        while True:
            try:
                with reaching(endpoint.url):
                    return endpoint.read(call, await self._http.request(**endpoint.arguments(call)))
            except KernelJudgeError as error:
                await asyncio.sleep(pause_s(error))
