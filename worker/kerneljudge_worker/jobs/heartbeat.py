"""A worker's heartbeat: it tells the API how the worker is, keeps its leases, and hears which are lost."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Self

from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.models.evaluations import WorkerReport, WorkerState
from kerneljudge.models.worker_protocol import Heartbeat, Job
from kerneljudge_worker.jobs.api_client import JobClient

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 2.0  # Also how soon a cancelled submission stops.
_BEATS_A_LEASE = 5


class Heart:
    """Beats for as long as it is entered. If the API refuses it for good, it stops the worker and raises."""

    def __init__(
        self, client: JobClient, report: Callable[[], WorkerReport], stopping: threading.Event
    ) -> None:
        self._client = client
        self._report = report
        self._stopping = stopping
        self._held: dict[threading.Event, Job] = {}
        self._pause_s = 1.0
        self._is_heard, self._has_been_heard = True, False
        self._has_ended = False
        self._urged = threading.Event()
        self._refusal: RequestRefused | None = None
        self._thread: threading.Thread

    @contextlib.contextmanager
    def holding(self, job: Job) -> Iterator[threading.Event]:
        """The event is set once the job is no longer to be worked on."""
        abandon = threading.Event()
        self._held[abandon] = job
        try:
            yield abandon
        finally:
            del self._held[abandon]

    def abandon_all(self) -> None:
        for abandon in self._held.copy():
            abandon.set()

    def hurry(self) -> None:
        """For news that should not wait for the next beat."""
        self._urged.set()

    def __enter__(self) -> Self:
        self._has_ended = False
        self._beat()
        self._thread = threading.Thread(target=self._beat_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended = True
        self.hurry()
        self._thread.join()
        if self._refusal:
            raise KernelJudgeError(f"The API refuses this worker: {self._refusal}")
        self._beat(state=WorkerState.STOPPED)

    def _beat_forever(self) -> None:
        while self._refusal is None:
            self._urged.wait(self._pause_s)
            self._urged.clear()
            if self._has_ended:
                return
            try:
                self._beat()
            except Exception:  # noqa: BLE001 - the thread's boundary
                _log.exception("A heartbeat failed. The next will be sent as usual.")

    def _beat(self, **changes: object) -> None:
        held = self._held.copy()
        attempts = {job.id: job.attempt for job in held.values()}
        try:
            leases = self._client.beat(
                Heartbeat.model_validate({**dict(self._report()), **changes, "jobs": attempts})
            )
        except (ServiceUnreachable, RequestRefused) as error:
            return self._note(error)
        if not self._is_heard:
            _log.info("The API answers again.")
        self._is_heard = self._has_been_heard = True
        self._pause_s = min(_LONGEST_PAUSE_S, leases.lease_s / _BEATS_A_LEASE)
        for abandon, job in held.items():
            if job.id in leases.lost or job.attempt != attempts[job.id]:
                abandon.set()
        return None

    def _note(self, error: ServiceUnreachable | RequestRefused) -> None:
        # Later on, a missing route is a proxy's doing. At the start, the API is older than this worker.
        final = (401, 403) if self._has_been_heard else (401, 403, 404, 405)
        if isinstance(error, RequestRefused) and error.status in final:
            self._refusal = error
            self._stopping.set()
            self.abandon_all()
        elif self._is_heard:
            _log.warning("The jobs in hand go on without the API: %s", error)
        self._is_heard, self._pause_s = False, min(self._pause_s, 1)
