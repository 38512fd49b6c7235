"""The worker's heartbeat, which reports its state, renews its leases and learns which are lost."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Self

from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.models.evaluations import WorkerReport, WorkerState
from kerneljudge.models.worker_protocol import Heartbeat, Job
from kerneljudge_worker.jobs.api_client import RELEASE_MISMATCH_STATUS, ApiClient

_log = logging.getLogger(__name__)

_MAX_INTERVAL_S = 2.0  # Also how soon a cancelled submission stops.
_HEARTBEATS_PER_LEASE = 5
_FATAL_STATUSES = (401, 403, RELEASE_MISMATCH_STATUS)


class HeartbeatSender:
    """A context manager that sends heartbeats from a thread of its own.

    If the API refuses the worker's key or runs another release, it stops the worker, abandons every job, and
    raises on exit.
    """

    def __init__(
        self, client: ApiClient, report: Callable[[], WorkerReport], stopping: threading.Event
    ) -> None:
        self._client = client
        self._report = report
        self._stopping = stopping
        self.fingerprint: str | None = None
        """The worker's fingerprint, once it has a judge."""
        self._jobs: dict[threading.Event, Job] = {}
        """The leased jobs, each under the event that abandons it."""
        self._sequence = itertools.count()
        self._interval_s = 1.0
        self._api_is_reachable = True
        self._is_closed = False
        self._send_now = threading.Event()
        self._fatal_error: RequestRefused | None = None
        self._thread: threading.Thread

    @contextlib.contextmanager
    def renewing(self, job: Job) -> Iterator[threading.Event]:
        """Renew the job's lease during the block. The event that it yields is set if work should stop."""
        abandon = threading.Event()
        self._jobs[abandon] = job
        try:
            yield abandon
        finally:
            del self._jobs[abandon]

    @property
    def jobs(self) -> list[Job]:
        """The jobs that the worker holds."""
        return list(self._jobs.copy().values())

    def abandon_all(self) -> None:
        for abandon in self._jobs.copy():
            abandon.set()

    def send_soon(self) -> None:
        """Send the next heartbeat without waiting out the interval."""
        self._send_now.set()

    def __enter__(self) -> Self:
        self._is_closed = False
        self._send()
        self._thread = threading.Thread(target=self._send_until_closed, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self.send_soon()
        self._thread.join()
        if self._fatal_error:
            raise KernelJudgeError(f"This worker cannot work for the API: {self._fatal_error}")
        self._send(state=WorkerState.STOPPED)

    def _send_until_closed(self) -> None:
        while self._fatal_error is None:
            self._send_now.wait(self._interval_s)
            self._send_now.clear()
            if self._is_closed:
                return
            try:
                self._send()
            except Exception:  # noqa: BLE001 - the thread's boundary
                _log.exception("A heartbeat failed. The next will be sent as usual.")

    def _send(self, **overrides: object) -> None:
        jobs = self._jobs.copy()
        attempts = {job.id: job.attempt for job in jobs.values()}
        own = {"jobs": attempts, "fingerprint": self.fingerprint, "sequence": next(self._sequence)}
        heartbeat = Heartbeat.model_validate({**dict(self._report()), **overrides, **own})
        try:
            leases = self._client.send_heartbeat(heartbeat)
        except (ServiceUnreachable, RequestRefused) as error:
            self._handle_error(error)
            return
        if not self._api_is_reachable:
            _log.info("The API answers again.")
        self._api_is_reachable = True
        self._interval_s = min(_MAX_INTERVAL_S, leases.lease_s / _HEARTBEATS_PER_LEASE)
        for abandon, job in jobs.items():
            if job.id in leases.lost or job.attempt != attempts[job.id]:
                abandon.set()

    def _handle_error(self, error: ServiceUnreachable | RequestRefused) -> None:
        if isinstance(error, RequestRefused) and error.status in _FATAL_STATUSES:
            self._fatal_error = error
            self._stopping.set()
            self.abandon_all()
        elif self._api_is_reachable:
            _log.warning("The running jobs go on without the API: %s", error)
        self._api_is_reachable, self._interval_s = False, min(self._interval_s, 1)
