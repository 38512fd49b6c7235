"""Answering a submission that this host has judged before, for the same team."""

import contextlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from kerneljudge.models.results import Environment
from kerneljudge.models.worker_protocol import Judgement
from kerneljudge.settings import Settings
from kerneljudge_sandbox import toolchain
from kerneljudge_worker.disk_cache import Cache, key_of
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import OF_SCARCITY, Abandoned
from kerneljudge_worker.file_locks import holding_one_of
from kerneljudge_worker.phase_timer import PhaseTimer

_EVALUATOR = ("kerneljudge", "kerneljudge_problems", "kerneljudge_sandbox", "kerneljudge_worker")
_LABELS = {"submitter", "tags", "fresh", "compete", "hardware"}
"""They change no result. A job that has come here suits this worker's hardware, whatever words name it."""
_LIMITS = {"memory_mb", "scratch_mb", "output_mb", "max_processes", "thin_headers"}


class ResultCache:
    def __init__(self, settings: Settings, environment: Environment) -> None:
        self._cache = Cache(settings.cache_dir / "results.sqlite", settings.cache_mb << 20)
        self._locks = settings.cache_dir / "locks"
        self._is_on = settings.cache_mb > 0
        specs = map(importlib.util.find_spec, _EVALUATOR)
        code = toolchain.fingerprint(*(Path(spec.origin).parent for spec in specs if spec and spec.origin))
        self._evaluator = (code, environment.model_dump_json(), settings.model_dump_json(include=_LIMITS))

    def answer(self, task: Task, evaluate: Callable[[Task], Judgement]) -> Judgement:
        """Of two equal submissions at once, the second waits for the first one's result."""
        if not self._is_on:
            return evaluate(task)
        request = task.request.model_dump_json(exclude=_LABELS)
        key = key_of(self._evaluator, task.team, task.problem_source, request)
        if task.request.fresh:
            return self._kept(key, task, evaluate(task))

        def check_deadline() -> None:
            if task.abandon.is_set():
                raise Abandoned

        phase_timer = PhaseTimer()
        phase_timer.switch("queue")
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):  # The check of the host reports a folder that cannot be used.
                held.enter_context(holding_one_of([self._locks / key], check_deadline))
            waited = phase_timer.read()
            with contextlib.suppress(ValidationError):
                if (stored := self._cache.get(key)) is not None:
                    return Judgement.model_validate_json(stored).model_copy(
                        update={"cached": True, "phases": waited}
                    )
            return self._kept(key, task, evaluate(task)).after_waiting(waited.queue_s)

    def _kept(self, key: str, task: Task, result: Judgement) -> Judgement:
        """Of a leader's two measurements the worse counts, so that is what an equal submission gets."""
        is_luckier = task.confirms is not None and not result.is_worse_than(task.confirms)
        if result.verdict.judges_submission and result.verdict not in OF_SCARCITY and not is_luckier:
            self._cache.put(
                key, result.model_copy(update={"cached_from": task.id}).model_dump_json().encode()
            )
        return result
