"""`Client`, the blocking client. Its methods that send a single request are defined in `calls`."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx
from anyio.from_thread import start_blocking_portal

from kerneljudge._client import calls, maintainer_calls
from kerneljudge._client.api_call import ApiCall, describe_as
from kerneljudge._client.asynchronous import CANCEL_TIMEOUT_S, LONG_POLL_S, AsyncClient
from kerneljudge._client.calls import Request
from kerneljudge._client.retry import Endpoint, send_with_retries
from kerneljudge._client.transport import httpx_options, translating_errors
from kerneljudge.models.batches import BatchItem, BatchStatus
from kerneljudge.models.pruning import PruneReport
from kerneljudge.models.submissions import Submission

P = ParamSpec("P")
T = TypeVar("T")


def _method_for(build: Callable[P, ApiCall[T]]) -> Callable[Concatenate["Client", P], T]:
    """Returns a method that passes its arguments to `build`, sends that call and returns its answer."""

    def method(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._send(build(*arguments, **options))

    describe_as(method, build)
    return method


class Client:
    """A client of a kerneljudge service.

        with Client() as client:
            submission = client.evaluate(problem="softmax", source=text)
            print(submission.result.verdict, submission.result.score)

    `url` and `token` default to `KERNELJUDGE_URL` and `KERNELJUDGE_TOKEN`. A wrong kernel is a result, and
    never an exception. An invalid or forbidden request raises `RequestRefused`.

    A request that gets no answer, or is told to come back later, is retried for `retry_s` seconds. The
    default is five minutes, or one second if this client has never reached the service. If there is still no
    answer, `ServiceUnreachable` is raised.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_s: float | None = None
    ) -> None:
        self._endpoint = Endpoint.of(url, token, retry_s)
        self._http = httpx.Client(**httpx_options(self._endpoint.url, self._endpoint.token))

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

    def evaluate(self, request: Request | None = None, **fields: Any) -> Submission:
        """Submits a kernel, waits until it is done or cancelled, and returns the submission with its result.

        Pass a `SubmissionRequest`, its fields as keywords, or both, in which case the keywords win. A
        keyboard interrupt cancels the submission.
        """
        submission = self.submit(calls.merged(request, fields))
        try:
            while not submission.status.is_final:
                submission = self.get(submission.id, wait_s=LONG_POLL_S)
        except KeyboardInterrupt:
            with contextlib.suppress(httpx.TransportError):
                self._http.delete(calls.cancel(submission.id).path, timeout=CANCEL_TIMEOUT_S)
            raise
        return submission

    def evaluate_many(
        self, requests: Iterable[Request], *, concurrency: int = 32, progress: bool | None = None
    ) -> list[BatchItem]:
        """Evaluates many requests, at most `concurrency` at once, and returns an item for each, in order.

        An invalid request does not stop the others: its item has an `error`. By default, progress is shown
        only on a terminal or in a notebook. `progress` turns it on or off everywhere.
        """
        endpoint, listed = self._endpoint, list(requests)

        async def evaluate_all() -> list[BatchItem]:
            async with AsyncClient(endpoint.url, endpoint.token or "") as client:
                client._endpoint = endpoint
                return await client.evaluate_many(listed, concurrency=concurrency, progress=progress)

        # On another thread, because in a notebook this thread already runs an event loop.
        with start_blocking_portal() as portal:
            return portal.call(evaluate_all)

    def batch_results(self, batch_id: str, *, after: int = 0) -> Iterator[BatchItem]:
        """Yields each item of a batch as it finishes, until the batch ends.

        `after` is a `cursor` to resume at.
        """
        while True:
            page = self.batch(batch_id, after=after, wait_s=LONG_POLL_S)
            yield from page.results
            if page.status is not BatchStatus.RUNNING and not page.has_more:
                return
            after = page.cursor

    def submissions(self, *, source: bool = False, **filters: Any) -> Iterator[Submission]:
        """Yields every submission that matches `filters`, the newest first.

        `filters` are the fields of `Selection`. With `source`, each submission includes its source if the
        caller may see it.
        """
        cursor = None
        while True:
            page = self.submission_page(cursor=cursor, source=source, **filters)
            yield from page.items
            if (cursor := page.next) is None:
                return

    def prune(self, **fields: Any) -> PruneReport:
        """Deletes finished submissions, but none that a board, a ruling or a rollback needs. For maintainers.

        `fields` are `older_than_days`, `tag`, `team` and `dry_run`. Returns how many were deleted and kept.
        """
        report = self.prune_step(**fields)
        while report.next is not None:
            report = report.followed_by(self.prune_step(**fields | {"cursor": report.next}))
        return report

    def close(self) -> None:
        """Closes the client's connections. Leaving a `with` block does the same."""
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: ApiCall[T]) -> T:
        """Sends a call, with retries, and returns its parsed answer."""
        endpoint = self._endpoint

        def send_once() -> T:
            with translating_errors(endpoint.url):
                return endpoint.read(call, self._http.request(**endpoint.arguments(call)))

        return send_with_retries(send_once, endpoint.new_backoff(), time.sleep)
