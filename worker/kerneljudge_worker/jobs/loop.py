"""The job loop: it leases jobs from the API, has them evaluated, and delivers their outcomes."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from redis import RedisError

from kerneljudge._shared.redis_queues import connect
from kerneljudge.errors import RequestRefused, ServiceUnreachable
from kerneljudge.models.evaluations import Priority, WorkerReport, WorkerState, rescoring_slots
from kerneljudge.models.results import Result
from kerneljudge.models.worker_protocol import AttemptFailure, Job
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.result import with_queue_time
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned, Unhealthy
from kerneljudge_worker.jobs.api_client import ApiClient, job_log_fields
from kerneljudge_worker.jobs.evaluator import JobEvaluator
from kerneljudge_worker.jobs.health import HealthMonitor
from kerneljudge_worker.jobs.heartbeat import HeartbeatSender
from kerneljudge_worker.jobs.wakeup import WakeupListener, new_worker_name
from kerneljudge_worker.periodic import run_periodically

_log = logging.getLogger(__name__)

_LONG_POLL_S = 2
_SLOT_WAIT_S = 0.1
_HEALTH_INTERVAL_S = 2


class JobLoop:
    """A worker's slots, each of which runs one job at a time in a thread of its own."""

    def __init__(self, settings: Settings, gpu: Gpu | None, slots: int, stopping: threading.Event) -> None:
        self._settings, self._gpu, self._stopping = settings, gpu, stopping
        self._identity = WorkerReport(
            name=new_worker_name(), hardware=gpu.name if gpu else "cpu", slots=slots
        )
        token = settings.worker_token.get_secret_value() if settings.worker_token else ""
        self._client = ApiClient(settings.url, token, self._identity.name)
        self._heartbeat = HeartbeatSender(self._client, self._report, stopping)
        self._free_slots = threading.Semaphore(slots)
        self._free_rescore_slots = threading.Semaphore(rescoring_slots(slots))
        self._executor = ThreadPoolExecutor(slots, "job")
        self._evaluator: JobEvaluator
        self._backends: Callable[[], list[str]] = list
        self.health = HealthMonitor(settings, gpu, self._heartbeat.send_soon)

    def wait_for_api(self) -> str | None:
        """Return how the API queues jobs (`redis` or `direct`), or None if the worker is stopped first."""
        greeting = self._client.wait_for_greeting(self._stopping)
        return greeting.queue if greeting else None

    def wait_until_healthy(self) -> None:
        """Wait, and report the reason to the API meanwhile. Call it before we have a process on the GPU."""
        self.health.poll_until_settled()
        with self._heartbeat if self.health.unhealthy_reason else contextlib.nullcontext():
            while self.health.unhealthy_reason and not self._stopping.wait(_HEALTH_INTERVAL_S):
                self.health.poll()

    def run(
        self,
        evaluator: JobEvaluator,
        redis_url: str | None,
        fingerprint: str | None = None,
        backends: Callable[[], list[str]] = list,
    ) -> None:
        """Run jobs until the worker is stopped and every running job is finished or handed back.

        `backends` gives the names of the back ends that the worker offers at the moment.
        """
        self._backends = backends
        self._evaluator = evaluator
        self._heartbeat.fingerprint = fingerprint
        with (
            contextlib.closing(self._client),
            self._heartbeat,
            run_periodically(self.health.poll, _HEALTH_INTERVAL_S),
        ):
            try:
                self._take_jobs(redis_url)
            finally:
                self._stopping.set()
                self._drain()

    def _take_jobs(self, redis_url: str | None) -> None:
        """Fill the slots at each wake-up from Redis. Without Redis, long-poll the API."""
        warned_at = -float("inf")
        while not self._stopping.is_set():
            try:
                if redis_url is not None:
                    with connect(redis_url, _LONG_POLL_S) as redis:
                        wakeups = WakeupListener(redis, self._identity.hardware, lambda _: self._fill_slots())
                        wakeups.run(self._stopping, self._fill_slots)
            except RedisError as error:
                if time.monotonic() - warned_at > 60:
                    _log.warning("Redis is not available, so this worker asks the API: %s", error)
                    warned_at = time.monotonic()
            self._fill_slots(_LONG_POLL_S)

    def _fill_slots(self, wait_s: float = 0) -> None:
        """Start a job in each slot that is or becomes free, until the API has none to give."""
        while not self._stopping.is_set():
            if self.health.unhealthy_reason:
                self._stopping.wait(_SLOT_WAIT_S)
            elif self._free_slots.acquire(timeout=_SLOT_WAIT_S):
                if (job := self._claim(wait_s)) is None:
                    self._free_slots.release()
                    return
                self._executor.submit(self._run_slot, job)

    def _claim(self, wait_s: float = 0) -> Job | None:
        if self._stopping.is_set() or self.health.unhealthy_reason:
            return None
        job, may_rescore = None, self._free_rescore_slots.acquire(blocking=False)
        try:
            lowest = Priority.RESCORE if may_rescore else Priority.BATCH
            job = self._client.claim_next(self._identity.hardware, lowest, wait_s, self._backends())
        except (ServiceUnreachable, RequestRefused):  # The heartbeat meets the same error, and reports it.
            self._stopping.wait(0.5)
        finally:
            if may_rescore and (job is None or job.priority is not Priority.RESCORE):
                self._free_rescore_slots.release()
        return job

    def _run_slot(self, job: Job | None) -> None:
        """Run this job, and then others in the same slot for as long as the API has any."""
        try:
            while job is not None:
                self._run_job(job)
                job = self._claim()
        except Exception:  # noqa: BLE001 - the thread's boundary
            _log.exception("A job was dropped, and runs again when its lease has ended.")
        finally:
            self._free_slots.release()

    def _run_job(self, job: Job) -> None:
        try:
            with self._heartbeat.renewing(job) as abandon:
                if (outcome := self._outcome_of(job, abandon)) is not None:
                    self._client.deliver(job, outcome)
        finally:
            if job.priority is Priority.RESCORE:
                self._free_rescore_slots.release()

    def _outcome_of(self, job: Job, abandon: threading.Event) -> Result | AttemptFailure | None:
        """Return what to tell the API about the job, or None if it was cancelled or its lease was lost."""
        task = Task(job.request, job.problem_source, job.seed, abandon, team=job.team)
        started = time.monotonic()
        try:
            with self.health.using_device():
                result = with_queue_time(self._evaluator.evaluate(task), job.queued_s)
        except Abandoned:
            _log.info("Stopped before its verdict.", extra=job_log_fields(job))
            if not self._stopping.is_set():
                return None
            return AttemptFailure(attempt=job.attempt, reason="its worker was stopped", handed_back=True)
        except Unhealthy as error:
            _log.warning("The host cannot give a verdict: %s", error, extra=job_log_fields(job))
            reason = "its worker is unhealthy"
            return AttemptFailure(attempt=job.attempt, reason=reason, handed_back=error.hand_back)
        except Exception as error:  # noqa: BLE001 - the job's boundary
            _log.exception("The attempt failed.", extra=job_log_fields(job))
            return AttemptFailure(
                attempt=job.attempt, reason=f"the worker failed with {type(error).__name__}"
            )
        seconds = round(time.monotonic() - started, 2)
        _log.info("Evaluated.", extra=job_log_fields(job, verdict=result.verdict, seconds=seconds))
        return result

    def _drain(self) -> None:
        """Wait for the running jobs, and abandon those that are still running after `drain_s`."""
        self._heartbeat.send_soon()
        deadline = threading.Timer(self._settings.drain_s or 0, self._heartbeat.abandon_all)
        if self._settings.drain_s is not None:
            deadline.start()
        self._executor.shutdown()
        deadline.cancel()

    def _report(self) -> WorkerReport:
        reason, usage = self.health.unhealthy_reason, self._gpu.use() if self._gpu else None
        state = WorkerState.UNFIT if reason else WorkerState.READY
        return self._identity.model_copy(
            update={
                "state": WorkerState.DRAINING if self._stopping.is_set() else state,
                "backends": self._backends(),
                "detail": "".join(c if c.isprintable() else " " for c in (reason or "")[:1000]),
                "gpu_utilisation": usage and usage.utilisation,
                "gpu_memory_bytes": usage and usage.memory_bytes,
            }
        )
