"""A service to judge on: the one that is named, or else one started here for the purpose."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kerneljudge import Client, KernelJudgeError, Result, SubmissionRequest
from kerneljudge.models.evaluations import WorkerState
from kerneljudge.settings import Settings
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, progress

T = TypeVar("T")
R = TypeVar("R")

_POLL_S = 1
_NOT_INHERITED: dict[str, object] = dict.fromkeys(["redis_url", "database_url", "maintainer_token"])
_NOT_INHERITED |= {"submitter_tokens": {}, "shared_gpu": True}  # Somebody is waiting for it.


@dataclass
class Connection:
    client: Client
    revive_workers: Callable[[], None] | None = None
    """None unless the service is our own."""
    _stopping: threading.Event = field(default_factory=threading.Event)
    _said: str | None = None

    def attend(self) -> None:
        """Call while waiting. Restarts our own workers, and says why if no worker takes work."""
        if self.revive_workers:
            self.revive_workers()
        reason = None if self.client.health().hardware else why_no_worker(self.client)
        if reason and reason != self._said:
            notes.print(f"Waiting: {reason}", style="yellow", soft_wrap=True)
        self._said = reason

    def evaluate(self, request: SubmissionRequest) -> Result:
        """For the work that `each` runs. If that ends early, the submission is cancelled."""
        submission = self.client.submit(request, wait_s=_POLL_S)
        while not submission.status.is_final and not self._stopping.is_set():
            submission = self.client.get(submission.id, wait_s=_POLL_S)
        if not submission.status.is_final:
            self.client.cancel(submission.id)
        if submission.result is None:
            raise KernelJudgeError(f"The submission {submission.id} was cancelled.")
        return submission.result

    def each(
        self, work: Callable[[T], R], items: Iterable[T], at_once: int, then: Callable[[T, R], None]
    ) -> None:
        """`then` is called on this thread, as each item's work ends."""
        pool = ThreadPoolExecutor(at_once)
        try:
            pending = {pool.submit(work, item): item for item in items}
            while pending:
                for future in wait(pending, _POLL_S, FIRST_COMPLETED).done:
                    then(pending.pop(future), future.result())
                self.attend()
        finally:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)
            self._stopping.clear()


def why_no_worker(client: Client) -> str:
    unfit = [worker.detail for worker in client.queue().fleet if worker.state is WorkerState.UNFIT]
    return f"no worker is fit to judge. {unfit[0]}" if unfit else "no worker is connected yet"


@contextlib.contextmanager
def connect(settings: Settings) -> Iterator[Connection]:
    if options.names_a_service(settings):
        with Client(settings.url) as client:
            yield Connection(client)
    else:
        with throwaway_service(settings) as connection:
            yield connection


@contextlib.contextmanager
def throwaway_service(settings: Settings, *, only_bundled: bool = False) -> Iterator[Connection]:
    """It has this host's problems, but a record and a queue of its own."""
    options.require_worker()
    from kerneljudge_cli.local.service import local_service

    with tempfile.TemporaryDirectory() as data, Path(data, "worker.log").open("wb") as log:
        own = settings.model_copy(update={"data_dir": Path(data), **_NOT_INHERITED})
        if only_bundled:
            own = own.model_copy(update={"problems_dir": None})
        else:
            own.imports_dir.symlink_to(settings.imports_dir.absolute())
        with local_service(own, "127.0.0.1", 0, log) as service, Client(service.url) as client:
            with progress("starting the service"), _quoting(Path(log.name)):
                service.await_worker(client)
            yield Connection(client, _quoting(Path(log.name))(service.workers.revive))


@contextlib.contextmanager
def _quoting(log: Path) -> Iterator[None]:
    """The log is gone by the time that the error is shown."""
    try:
        yield
    except KernelJudgeError as error:
        raise KernelJudgeError(f"{error}\n{log.read_text().strip()[-2000:]}") from error
