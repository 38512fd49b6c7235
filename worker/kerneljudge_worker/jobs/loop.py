"""The job loop: it takes jobs, has them evaluated, and delivers their outcomes."""

import contextlib
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from kerneljudge.errors import RequestRefused, ServiceUnreachable
from kerneljudge.models.evaluations import Priority, WorkerReport, WorkerState, rescoring_slots
from kerneljudge.models.results import Result
from kerneljudge.models.worker_protocol import AttemptFailure, Job
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.result import with_queue_time
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned, Unhealthy
from kerneljudge_worker.jobs.api_client import ApiClient, Slot, job_log_fields
from kerneljudge_worker.jobs.evaluator import JobEvaluator
from kerneljudge_worker.jobs.health import HealthMonitor
from kerneljudge_worker.jobs.heartbeat import HeartbeatSender
from kerneljudge_worker.jobs.sources import DirectSource, JobSource, RqSource
from kerneljudge_worker.periodic import run_periodically

_log = logging.getLogger(__name__)

_UNHEALTHY_PAUSE_S = 0.1
_RETRY_PAUSE_S = 0.5
_HEALTH_INTERVAL_S = 2


class JobLoop:
    """A worker's slots, each of which runs one job at a time in a thread of its own."""

    def __init__(self, settings: Settings, gpu: Gpu | None, slots: int, stopping: threading.Event) -> None:
        self._settings, self._gpu, self._stopping = settings, gpu, stopping
        self._identity = WorkerReport(
            name=f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(4)}",
            hardware=gpu.name if gpu else "cpu",
            slots=slots,
        )
        token = settings.worker_token.get_secret_value() if settings.worker_token else ""
        self._client = ApiClient(settings.url, token, self._identity.name)
        self._heartbeat = HeartbeatSender(self._client, self._report, stopping)
        self._asking = threading.Lock()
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
        source: JobSource = DirectSource(self._client)
        if redis_url is not None:
            source = RqSource(self._client, redis_url, self._report_without_load)
        with (
            contextlib.closing(self._client),
            source.connected(),  # First, so that the API finds it in RQ's registry when it hears of it.
            self._heartbeat,
            run_periodically(self.health.poll, _HEALTH_INTERVAL_S),
        ):
            try:
                for _ in range(self._identity.slots):
                    self._executor.submit(self._run_slot, source)
                self._stopping.wait()
            finally:
                self._stopping.set()
                self._drain()

    def _run_slot(self, source: JobSource) -> None:
        """Run one job after another, until the worker is stopped."""
        while not self._stopping.is_set():
            try:
                job = self._wait_for_job(source)
                while job is not None:
                    job = self._run_job(source, job) or self._take(source, may_wait=False)
            except Exception:  # noqa: BLE001 - the thread's boundary
                _log.exception("A job was dropped, and runs again when its lease has ended.")
                self._stopping.wait(_RETRY_PAUSE_S)

    def _wait_for_job(self, source: JobSource) -> Job | None:
        """Return a job, or None once the worker is stopped. Only one of the idle slots asks at a time."""
        with self._asking:
            while not self._stopping.is_set():
                if self.health.unhealthy_reason:
                    self._stopping.wait(_UNHEALTHY_PAUSE_S)
                elif job := self._take(source, may_wait=True):
                    return job
        return None

    def _take(self, source: JobSource, *, may_wait: bool) -> Job | None:
        def take(slot: Slot | None) -> Job | None:
            return slot and source.take(slot, self._takes_jobs, may_wait=may_wait)

        try:
            return self._fill_slot(take)
        except (ServiceUnreachable, RequestRefused):  # The heartbeat meets the same error, and reports it.
            self._stopping.wait(_RETRY_PAUSE_S)
            return None

    def _run_job(self, source: JobSource, job: Job) -> Job | None:
        """Judge the job and report its outcome. Return the slot's next job, if the report has started one."""
        with self._heartbeat.renewing(job) as abandon:
            outcome = None
            try:
                outcome = self.judge(job, abandon)
            finally:
                if job.priority is Priority.RESCORE:
                    self._free_rescore_slots.release()
                following = self._fill_slot(lambda slot: source.finish(job, outcome, slot))
            return following

    def _fill_slot(self, find_job: Callable[[Slot | None], Job | None]) -> Job | None:
        """Return `find_job(slot)` for a free slot. It gets None instead if the worker must take no job."""
        if not self._takes_jobs():
            return find_job(None)
        job, may_rescore = None, self._free_rescore_slots.acquire(blocking=False)
        has_suspect = any(held.is_suspect for held in self._heartbeat.jobs)
        try:
            job = find_job(
                Slot(self._identity.hardware, tuple(self._backends()), may_rescore, not has_suspect)
            )
        finally:
            if may_rescore and (job is None or job.priority is not Priority.RESCORE):
                self._free_rescore_slots.release()
        return job

    def _takes_jobs(self) -> bool:
        return not (self._stopping.is_set() or self.health.unhealthy_reason)

    def judge(self, job: Job, abandon: threading.Event) -> Result | AttemptFailure | None:
        """Return what to tell the API about the job, or None if it was cancelled or its lease was lost.

        This is the function that every RQ job names, and the only one that a worker runs.
        """
        task = Task(job.request, job.problem_source, job.seed, abandon, team=job.team)
        started = time.monotonic()
        try:
            with self.health.using_device():
                result = with_queue_time(self._evaluator.evaluate(task), job.queued_s)
        except Abandoned:
            _log.info("Stopped before its verdict.", extra=job_log_fields(job))
            if not self._stopping.is_set():
                return None
            return AttemptFailure(reason="its worker was stopped", handed_back=True)
        except Unhealthy as error:
            _log.warning("The host cannot give a verdict: %s", error, extra=job_log_fields(job))
            reason = "its worker is unhealthy"
            return AttemptFailure(reason=reason, handed_back=error.hand_back)
        except Exception as error:  # noqa: BLE001 - the job's boundary
            _log.exception("The attempt failed.", extra=job_log_fields(job))
            return AttemptFailure(reason=f"the worker failed with {type(error).__name__}")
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
        usage = self._gpu.use() if self._gpu else None
        load = {
            "gpu_utilisation": usage and usage.utilisation,
            "gpu_memory_bytes": usage and usage.memory_bytes,
        }
        return self._report_without_load().model_copy(update=load)

    def _report_without_load(self) -> WorkerReport:
        reason = self.health.unhealthy_reason
        state = WorkerState.UNFIT if reason else WorkerState.READY
        return self._identity.model_copy(
            update={
                "state": WorkerState.DRAINING if self._stopping.is_set() else state,
                "backends": self._backends(),
                "detail": "".join(c if c.isprintable() else " " for c in (reason or "")[:1000]),
            }
        )
