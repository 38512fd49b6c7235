"""The result cache, which answers a submission that this host has already judged for the same team."""

import contextlib
from collections.abc import Callable

from pydantic import ValidationError

from kerneljudge.models.results import Environment
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge.settings import Settings
from kerneljudge.version import RELEASE
from kerneljudge_sandbox import toolchain
from kerneljudge_worker.disk_cache import DiskCache, cache_key
from kerneljudge_worker.evaluation.result import as_cache_entry, as_cache_hit, with_queue_time
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import LOAD_DEPENDENT_VERDICTS, Abandoned
from kerneljudge_worker.file_locks import lock_any
from kerneljudge_worker.phase_timer import PhaseTimer

_IGNORED_FIELDS = {"submitter", "tags", "fresh", "compete", "hardware"}
"""A request's fields that change no result. Any job here suits this worker, however it names the hardware."""
_RELEVANT_SETTINGS = {"memory_mb", "scratch_mb", "output_mb", "max_processes", "thin_headers"}


class ResultCache:
    """Results on disk, by release, toolchain, environment, limits, team, problem and request."""

    def __init__(self, settings: Settings, environment: Environment) -> None:
        self._cache = DiskCache(settings.cache_dir / "results.sqlite", settings.cache_mb << 20)
        self._locks = settings.cache_dir / "locks"
        self._is_enabled = settings.cache_mb > 0
        self._worker_key = cache_key(
            RELEASE,
            toolchain.fingerprint(),
            environment.model_dump_json(),
            settings.model_dump_json(include=_RELEVANT_SETTINGS),
        )

    def answer(self, task: Task, evaluate: Callable[[Task], WorkerResult]) -> WorkerResult:
        """Return the task's cached result, or else call `evaluate` and cache what it returns.

        If two equal submissions arrive together, the second waits for the first one's result.
        """
        if not self._is_enabled:
            return evaluate(task)
        request = task.request.model_dump_json(exclude=_IGNORED_FIELDS)
        key = cache_key(self._worker_key, task.team, task.problem_source, request)
        if task.request.fresh:
            return self._store(key, task, evaluate(task))

        def check_abandoned() -> None:
            if task.abandon.is_set():
                raise Abandoned

        phase_timer = PhaseTimer()
        phase_timer.switch("queue")
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):  # The host check reports a folder that cannot be used.
                held.enter_context(lock_any([self._locks / key], check_abandoned))
            waited = phase_timer.read()
            with contextlib.suppress(ValidationError):
                if (stored := self._cache.get(key)) is not None:
                    return as_cache_hit(WorkerResult.model_validate_json(stored), waited)
            return with_queue_time(self._store(key, task, evaluate(task)), waited.queue_s)

    def _store(self, key: str, task: Task, result: WorkerResult) -> WorkerResult:
        """Cache the result if an equal submission deserves the same, and return it."""
        # A would-be leader is measured twice and the worse result counts, so that is the one to keep.
        first_counts = task.confirms is not None and not result.is_worse_than(task.confirms)
        is_repeatable = result.verdict.judges_submission and result.verdict not in LOAD_DEPENDENT_VERDICTS
        if is_repeatable and not first_counts:
            self._cache.put(key, as_cache_entry(result, task.id).model_dump_json().encode())
        return result
