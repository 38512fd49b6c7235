"""The worker's entry point: it runs a judge on one device, and takes jobs for it from an API."""

import contextlib
import logging
import threading
from pathlib import Path

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.jobs.evaluator import JobEvaluator
from kerneljudge_worker.jobs.fingerprint import fingerprint_of
from kerneljudge_worker.jobs.loop import JobLoop
from kerneljudge_worker.periodic import run_periodically

_log = logging.getLogger(__name__)

_HEALTH_FILE_INTERVAL_S = 2.0


def run_worker(settings: Settings, gpu: Gpu | None, stopping: threading.Event) -> None:
    """Run jobs until `stopping` is set and every running job is finished or handed back."""
    if settings.worker_token is None:
        raise KernelJudgeError(
            "Set KERNELJUDGE_WORKER_TOKEN to a worker's key, or to the API's own value of it."
        )
    loop = JobLoop(settings, gpu, concurrency_of(settings, gpu), stopping)
    uses_redis = loop.wait_for_api() == "redis"
    if uses_redis and settings.redis_url is None:
        _log.warning("No Redis was named with --redis or KERNELJUDGE_REDIS_URL, so this worker asks the API.")
    with _touching_health_file(settings.health_file):
        loop.wait_until_healthy()
    if stopping.is_set():
        return
    with Judge(settings, gpu, start_ahead=True) as judge, _touching_health_file(settings.health_file):
        environment = judge.environment
        loop.health.check_host_with(judge.try_known_kernels)
        if not loop.health.unhealthy_reason:
            layers = ", ".join(environment.sandbox)
            _log.info("Worker ready on %s, confined by %s.", environment.hardware, layers)
        evaluator = JobEvaluator(judge, loop.health)
        redis_url = settings.redis_url if uses_redis else None
        loop.run(evaluator, redis_url, fingerprint_of(settings, environment), judge.backends.names)


def _touching_health_file(file: Path | None) -> contextlib.AbstractContextManager[None]:
    """Keep the file's modification time fresh. A worker has no port, so a container checks that instead."""
    return run_periodically(file.touch, _HEALTH_FILE_INTERVAL_S) if file else contextlib.nullcontext()
