"""The worker process: take a job, keep its lease, judge it, and answer."""

import contextlib
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.evaluations import Priority, rescoring_slots
from kerneljudge.jobs import Failure, Job
from kerneljudge.results import Result
from kerneljudge.settings import Settings
from kerneljudge_worker.devices import Gpu
from kerneljudge_worker.intake import new_slot_name, take_from_redis
from kerneljudge_worker.job_client import JobClient
from kerneljudge_worker.judge import Judge, Task
from kerneljudge_worker.outcomes import Abandoned
from kerneljudge_worker.repeating import repeating
from kerneljudge_worker.result_cache import ResultCache
from kerneljudge_worker.sharing import concurrency_of

_log = logging.getLogger(__name__)

_RENEW_EVERY_S = 1.0  # Also how soon a cancelled submission stops.
_HEALTH_EVERY_S = 2.0


def run_worker(settings: Settings, gpu: Gpu | None, stopping: threading.Event) -> None:
    """Returns once `stopping` is set and the jobs in hand are finished."""
    if settings.worker_token is None:
        raise KernelJudgeError("Set KERNELJUDGE_WORKER_TOKEN to the value that the API has.")
    jobs = JobClient(settings.url, settings.worker_token.get_secret_value())
    uses_redis = _await_api(jobs, stopping) == "redis"
    if uses_redis and settings.redis_url is None:
        raise KernelJudgeError(
            "The API queues its jobs in Redis. Name it with --redis or KERNELJUDGE_REDIS_URL."
        )
    with Judge(settings, gpu, start_ahead=True) as judge, _showing_health(settings.health_file):
        environment = judge.environment
        results = ResultCache(settings, environment)
        _log.info("Worker ready on %s, confined by %s.", environment.hardware, ", ".join(environment.sandbox))
        redis_url = settings.redis_url if uses_redis else None
        with ThreadPoolExecutor(concurrency := concurrency_of(settings, gpu), "job") as pool:
            rescoring = rescoring_slots(concurrency)
            lowests = [Priority.RESCORE] * rescoring + [Priority.BATCH] * (concurrency - rescoring)
            slots = [_Slot(jobs, judge, results, lowest) for lowest in lowests]
            takers = [pool.submit(slot.take_all, redis_url, stopping) for slot in slots]
            try:
                next(as_completed(takers)).result()
            finally:
                stopping.set()


def _showing_health(file: Path | None) -> contextlib.AbstractContextManager[None]:
    """A worker has no port, so a container's health check looks at this file's age."""
    return repeating(file.touch, _HEALTH_EVERY_S) if file else contextlib.nullcontext()


def _await_api(jobs: JobClient, stopping: threading.Event) -> str | None:
    """How the API queues its jobs."""
    while not stopping.is_set():
        try:
            return jobs.greet().queue
        except ServiceUnreachable as error:
            _log.warning("%s", error)
            stopping.wait(2)
    return None


class _Slot:
    """Has one evaluation under way at a time."""

    def __init__(self, jobs: JobClient, judge: Judge, results: ResultCache, lowest: Priority) -> None:
        self._lowest = lowest
        self._name = new_slot_name()
        self._results = results
        self._jobs = jobs
        self._judge = judge
        self._hardware = judge.environment.hardware

    def take_all(self, redis_url: str | None, stopping: threading.Event) -> None:
        if redis_url is not None:
            take_from_redis(redis_url, self._hardware, self.take, stopping, self._lowest)
        while not stopping.is_set():
            self.take(None)

    def take(self, submission_id: str | None) -> None:
        """Judge that submission, or without an id whichever is next."""
        try:
            job = (
                self._jobs.claim(submission_id)
                if submission_id
                else self._jobs.claim_next(self._hardware, self._name, self._lowest)
            )
        except (ServiceUnreachable, RequestRefused) as error:
            _log.warning("Could not claim a job, which stays queued: %s", error)
            time.sleep(1)
            return
        if job is not None:
            self._judge_and_answer(job)

    def _judge_and_answer(self, job: Job) -> None:
        task = Task(job.request, job.problem_source, job.seed, id=job.id, confirms=job.confirms)
        started = time.monotonic()

        def renew() -> None:
            if not self._jobs.renew(job, self._hardware, self._name):
                task.abandon.set()

        outcome: Result | Failure
        with repeating(renew, min(_RENEW_EVERY_S, job.lease_s / 3)):
            try:
                outcome = self._results.answer(task, self._judge.evaluate).after_waiting(job.queued_s)
                _log.info("%s: %s in %.1f s", job.id, outcome.verdict, time.monotonic() - started)
            except Abandoned:
                _log.info("%s: stopped, since it is no longer this worker's", job.id)
                return
            except Exception as error:  # noqa: BLE001 - the job's boundary
                _log.exception("%s: attempt %d failed", job.id, job.attempt)
                outcome = Failure(
                    attempt=job.attempt, reason=f"the worker failed with {type(error).__name__}"
                )
            self._jobs.deliver(job, outcome)
