"""Prometheus counters of what this API process has done. The gauges are in `workers/gauges.py`."""

import collections
import contextlib
import time
from collections.abc import Iterator
from functools import lru_cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest

from kerneljudge.models.results import Phases, Result
from kerneljudge_api.db.transactions import Transaction

_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    """The counters of this process, since it started."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"kerneljudge_{name}", description, labels, registry=registry)

        self._queued = counter("evaluations_queued", "Evaluations that were queued.", "priority")
        self._verdicts = counter("verdicts", "Evaluations that finished.", "verdict", "hardware")
        self._retries = counter("retries", "Attempts that ended without a verdict.", "cause")
        self._lookups = counter(
            "cache_lookups", "Results and builds, by cache and outcome.", "cache", "outcome"
        )
        self._gpu_s = counter("gpu_seconds", "Time spent verifying and timing.", "hardware")
        self._write_s = counter("write_seconds", "Time that this process has spent in write transactions.")
        self.error_responses = counter("refusals", "Requests that were answered with an error.", "status")
        phases = Histogram(
            "kerneljudge_phase_seconds",
            "Time in each phase.",
            ["phase"],
            registry=registry,
            buckets=_BUCKETS_S,
        )
        self._phases = {name: phases.labels(name.removesuffix("_s")) for name in Phases.model_fields}

    @contextlib.contextmanager
    def timing_write(self) -> Iterator[None]:
        """Counts the time spent inside as time in a write transaction."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self._write_s.inc(time.perf_counter() - started)

    def count(self, tx: Transaction) -> None:
        """Counts what a committed transaction has done."""
        for priority, count in collections.Counter(tx.queued_jobs.values()).items():
            self._queued.labels(priority.name.lower()).inc(count)
        for cause in tx.retries:
            self._retries.labels(cause).inc()
        for result in tx.results:
            self._count_result(result)

    def render(self) -> bytes:
        """Returns the counters in Prometheus's text format."""
        return generate_latest(self._registry)

    def _count_result(self, result: Result) -> None:
        hardware = result.environment.hardware if result.environment else ""
        _labelled(self._verdicts, result.verdict.value, hardware).inc()
        if result.phases is None:
            return
        _labelled(self._lookups, "result", "hit" if result.cached else "miss").inc()
        for extension in [] if result.cached else result.extensions:
            _labelled(self._lookups, "build", "hit" if extension.cached else "miss").inc()
        _labelled(self._gpu_s, hardware).inc(result.device_s)
        for name, spent_s in result.phases:
            self._phases[name].observe(spent_s)


@lru_cache(maxsize=1024)
def _labelled(counter: Counter, *labels: str) -> Counter:
    return counter.labels(*labels)
