"""The worker process: a judge on one device, at work for an API."""

import contextlib
import logging
import threading
from functools import partial
from pathlib import Path

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.jobs.loop import JobLoop
from kerneljudge_worker.jobs.result_cache import ResultCache
from kerneljudge_worker.periodic import repeating

_log = logging.getLogger(__name__)

_HEALTH_EVERY_S = 2.0


def run_worker(settings: Settings, gpu: Gpu | None, stopping: threading.Event) -> None:
    """Returns once `stopping` is set and the jobs in hand are finished or handed back."""
    if settings.worker_token is None:
        raise KernelJudgeError(
            "Set KERNELJUDGE_WORKER_TOKEN to a worker's key, or to the API's own value of it."
        )
    shift = JobLoop(settings, gpu, concurrency_of(settings, gpu), stopping)
    uses_redis = shift.await_api() == "redis"
    if uses_redis and settings.redis_url is None:
        _log.warning("No Redis was named with --redis or KERNELJUDGE_REDIS_URL, so this worker asks the API.")
    with _showing_health(settings.health_file):
        shift.await_fitness()
    if stopping.is_set():
        return
    with Judge(settings, gpu, start_ahead=True) as judge, _showing_health(settings.health_file):
        environment = judge.environment
        shift.fitness.check_host_with(judge.try_known_kernels)
        evaluate = partial(shift.fitness.vouch_for, judge.evaluate)
        if not shift.fitness.trouble:
            layers = ", ".join(environment.sandbox)
            _log.info("Worker ready on %s, confined by %s.", environment.hardware, layers)
        answer = partial(ResultCache(settings, environment).answer, evaluate=evaluate)
        shift.work(answer, settings.redis_url if uses_redis else None)


def _showing_health(file: Path | None) -> contextlib.AbstractContextManager[None]:
    """A worker has no port, so a container's health check looks at this file's age."""
    return repeating(file.touch, _HEALTH_EVERY_S) if file else contextlib.nullcontext()
