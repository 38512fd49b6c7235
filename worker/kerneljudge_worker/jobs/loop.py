"""Taking jobs and answering for them, from a worker's start until it is stopped."""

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
from kerneljudge.models.worker_protocol import Failure, Job
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned, Unhealthy
from kerneljudge_worker.jobs.api_client import JobClient, about_job
from kerneljudge_worker.jobs.health import HealthMonitor
from kerneljudge_worker.jobs.heartbeat import Heart
from kerneljudge_worker.jobs.wakeup import Intake, new_worker_name
from kerneljudge_worker.periodic import repeating

_log = logging.getLogger(__name__)

_POLL_S = 2
_GLANCE_S = 0.1
_LOOK_EVERY_S = 2


class JobLoop:
    def __init__(self, settings: Settings, gpu: Gpu | None, slots: int, stopping: threading.Event) -> None:
        self._settings, self._gpu, self._stopping = settings, gpu, stopping
        self._own = WorkerReport(name=new_worker_name(), hardware=gpu.name if gpu else "cpu", slots=slots)
        token = settings.worker_token.get_secret_value() if settings.worker_token else ""
        self._client = JobClient(settings.url, token, self._own.name)
        self._heart = Heart(self._client, self._report, stopping)
        self._free = threading.Semaphore(slots)
        self._for_rescores = threading.Semaphore(rescoring_slots(slots))
        self._pool = ThreadPoolExecutor(slots, "job")
        self._evaluate: Callable[[Task], Result]
        self.fitness = HealthMonitor(settings, gpu, self._heart.hurry)

    def await_api(self) -> str | None:
        """How it queues its jobs, or None if the worker was stopped first."""
        while not self._stopping.is_set():
            try:
                return self._client.greet().queue
            except (ServiceUnreachable, RequestRefused) as error:
                if isinstance(error, RequestRefused) and error.status < 500:
                    raise
                _log.warning("%s", error)
                self._stopping.wait(_POLL_S)
        return None

    def await_fitness(self) -> None:
        """Before anything of ours is on the card."""
        self.fitness.look_until_sure()
        with self._heart if self.fitness.trouble else contextlib.nullcontext():
            while self.fitness.trouble and not self._stopping.wait(_LOOK_EVERY_S):
                self.fitness.look()

    def work(self, evaluate: Callable[[Task], Result], redis_url: str | None) -> None:
        """Returns once the worker is stopped, and each job in hand is finished or handed back."""
        self._evaluate = evaluate
        with contextlib.closing(self._client), self._heart, repeating(self.fitness.look, _LOOK_EVERY_S):
            try:
                self._take_jobs(redis_url)
            finally:
                self._stopping.set()
                self._drain()

    def _take_jobs(self, redis_url: str | None) -> None:
        said_at = -float("inf")
        while not self._stopping.is_set():
            try:
                if redis_url is not None:
                    with connect(redis_url, _POLL_S) as redis:
                        intake = Intake(redis, self._own.hardware, lambda _: self._fill())
                        intake.run(self._stopping, self._fill)
            except RedisError as error:
                if time.monotonic() - said_at > 60:
                    _log.warning("Redis is not available, so this worker asks the API: %s", error)
                    said_at = time.monotonic()
            self._fill(_POLL_S)

    def _fill(self, wait_s: float = 0) -> None:
        """Returns when a slot is free, and the API has nothing for it."""
        while not self._stopping.is_set():
            if self.fitness.trouble:
                self._stopping.wait(_GLANCE_S)
            elif self._free.acquire(timeout=_GLANCE_S):
                if (job := self._claim(wait_s)) is None:
                    return self._free.release()
                self._pool.submit(self._work_through, job)
        return None

    def _claim(self, wait_s: float = 0) -> Job | None:
        if self._stopping.is_set() or self.fitness.trouble:
            return None
        job, may_rescore = None, self._for_rescores.acquire(blocking=False)
        try:
            lowest = Priority.RESCORE if may_rescore else Priority.BATCH
            job = self._client.claim_next(self._own.hardware, lowest, wait_s)
        except (ServiceUnreachable, RequestRefused):  # The heart says so.
            self._stopping.wait(0.5)
        finally:
            if may_rescore and (job is None or job.priority is not Priority.RESCORE):
                self._for_rescores.release()
        return job

    def _work_through(self, job: Job | None) -> None:
        """The slot is kept for as long as there is work."""
        try:
            while job is not None:
                self._answer_for(job)
                job = self._claim()
        except Exception:  # noqa: BLE001 - the thread's boundary
            _log.exception("A job was dropped, and runs again when its lease has ended.")
        finally:
            self._free.release()

    def _answer_for(self, job: Job) -> None:
        try:
            with self._heart.holding(job) as abandon:
                task = Task(
                    job.request, job.problem_source, job.seed, abandon, job.id, job.confirms, job.team
                )
                if (outcome := self._outcome(job, task)) is not None:
                    self._client.deliver(job, outcome)
        finally:
            if job.priority is Priority.RESCORE:
                self._for_rescores.release()

    def _outcome(self, job: Job, task: Task) -> Result | Failure | None:
        started = time.monotonic()
        try:
            with self.fitness.using_device():
                result = self._evaluate(task).after_waiting(job.queued_s)
        except Abandoned:
            _log.info("Stopped before its verdict.", extra=about_job(job))
            if not self._stopping.is_set():
                return None
            return Failure(attempt=job.attempt, reason="its worker was stopped", handed_back=True)
        except Unhealthy as unfit:
            _log.warning("Given up: %s", unfit, extra=about_job(job))
            reason = "its worker is not fit to judge"
            return Failure(attempt=job.attempt, reason=reason, handed_back=unfit.is_blameless)
        except Exception as error:  # noqa: BLE001 - the job's boundary
            _log.exception("The attempt failed.", extra=about_job(job))
            return Failure(attempt=job.attempt, reason=f"the worker failed with {type(error).__name__}")
        seconds = round(time.monotonic() - started, 2)
        _log.info("Evaluated.", extra=about_job(job, verdict=result.verdict, seconds=seconds))
        return result

    def _drain(self) -> None:
        self._heart.hurry()
        impatience = threading.Timer(self._settings.drain_s or 0, self._heart.abandon_all)
        if self._settings.drain_s is not None:
            impatience.start()
        self._pool.shutdown()
        impatience.cancel()

    def _report(self) -> WorkerReport:
        trouble, use = self.fitness.trouble, self._gpu.use() if self._gpu else None
        state = WorkerState.UNFIT if trouble else WorkerState.READY
        return self._own.model_copy(
            update={
                "state": WorkerState.DRAINING if self._stopping.is_set() else state,
                "detail": "".join(c if c.isprintable() else " " for c in (trouble or "")[:1000]),
                "gpu_utilisation": use and use.utilisation,
                "gpu_memory_bytes": use and use.memory_bytes,
            }
        )
