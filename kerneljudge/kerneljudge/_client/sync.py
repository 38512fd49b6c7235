"""The Python client. `calls` defines the methods that send one request each."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx
from anyio.from_thread import start_blocking_portal

from kerneljudge._client import calls
from kerneljudge._client.asynchronous import PARTING_S, POLL_S, AsyncClient
from kerneljudge._client.calls import Call, Request
from kerneljudge._client.retry import Endpoint
from kerneljudge._client.transport import options_for, reaching
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.batches import BatchItem, BatchStatus
from kerneljudge.models.submissions import Submission

P = ParamSpec("P")
T = TypeVar("T")


def _sends(build: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._send(build(*arguments, **options))

    calls.describe_as(method, build)
    return method


class Client:
    """`url` and `token` default to `KERNELJUDGE_URL` and `KERNELJUDGE_TOKEN`.

    A call that gets no answer, or is told to come back later, is repeated for `retry_s`. By default that is
    five minutes, but one second for a service that has never been reached.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_s: float | None = None
    ) -> None:
        self._endpoint = Endpoint.of(url, token, retry_s)
        self._http = httpx.Client(**options_for(self._endpoint.url, self._endpoint.token))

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

    def evaluate(self, request: Request | None = None, **fields: Any) -> Submission:
        """Submit a request, or its fields, and return once it is done. An interruption cancels it."""
        submission = self.submit(calls.merged(request, fields))
        try:
            while not submission.status.is_final:
                submission = self.get(submission.id, wait_s=POLL_S)
        except KeyboardInterrupt:
            with contextlib.suppress(httpx.TransportError):
                self._http.delete(calls.cancel(submission.id).path, timeout=PARTING_S)
            raise
        return submission

    def evaluate_many(
        self, requests: Iterable[Request], *, concurrency: int = 32, progress: bool | None = None
    ) -> list[BatchItem]:
        """An item for each request, in their order. A request that is refused has an `error`.

        At most `concurrency` are under way at once. By default progress is shown on a terminal alone.
        """
        endpoint, listed = self._endpoint, list(requests)

        async def evaluate_all() -> list[BatchItem]:
            async with AsyncClient(endpoint.url, endpoint.token or "") as client:
                client._endpoint = endpoint
                return await client.evaluate_many(listed, concurrency=concurrency, progress=progress)

        with start_blocking_portal() as portal:  # On a thread, since a notebook's already runs a loop.
            return portal.call(evaluate_all)

    def batch_results(self, batch_id: str, *, after: int = 0) -> Iterator[BatchItem]:
        """Each item as it finishes, until the batch has ended."""
        while True:
            page = self.batch(batch_id, after=after, wait_s=POLL_S)
            yield from page.results
            if page.status is not BatchStatus.RUNNING and not page.has_more:
                return
            after = page.cursor

    def submissions(self, *, source: bool = False, **filters: Any) -> Iterator[Submission]:
        """All that match, the newest first. `filters` are the fields of `Selection`."""
        cursor = None
        while True:
            page = self.submission_page(cursor=cursor, source=source, **filters)
            yield from page.items
            if (cursor := page.next) is None:
                return

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[T]) -> T:
        endpoint, pause_s = self._endpoint, self._endpoint.pauses()
        while True:
            try:
                with reaching(endpoint.url):
                    return endpoint.read(call, self._http.request(**endpoint.arguments(call)))
            except KernelJudgeError as error:
                time.sleep(pause_s(error))
