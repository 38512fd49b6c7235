"""Prometheus metrics. Counters are of this process; gauges are of the whole deployment."""

import contextlib
import time
from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from sqlalchemy import Connection, func, select

from kerneljudge.models.evaluations import Priority, WorkerState
from kerneljudge.models.results import Result
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.db.transactions import Transaction, now
from kerneljudge_api.queue import lanes, scheduler
from kerneljudge_api.queue.jobs import RUNNING
from kerneljudge_api.workers.registry import WorkerRegistry

E = evaluations.c

_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"kerneljudge_{name}", meaning, labels, registry=registry)

        self._queued = counter("evaluations_queued", "Evaluations that were queued.", "priority")
        self._verdicts = counter("verdicts", "Evaluations that ended.", "verdict", "hardware")
        self._retries = counter("retries", "Attempts that ended without a verdict.", "cause")
        self._lookups = counter(
            "cache_lookups", "Results and builds, by cache and outcome.", "cache", "outcome"
        )
        self._gpu_s = counter("gpu_seconds", "Time spent verifying and timing.", "hardware")
        self._write_s = counter("write_seconds", "Time for which this process held the turn to write.")
        self.refusals = counter("refusals", "Requests that were answered with an error.", "status")
        self._phases = Histogram(
            "kerneljudge_phase_seconds",
            "Time in each phase.",
            ["phase"],
            registry=registry,
            buckets=_BUCKETS_S,
        )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._write_s.inc(time.perf_counter() - started)

    def count(self, tx: Transaction) -> None:
        for priority, count in Tally(ticket.priority for ticket in tx.tickets).items():
            self._queued.labels(priority.name.lower()).inc(count)
        for cause in tx.retries:
            self._retries.labels(cause).inc()
        for result in tx.results:
            self._count_result(result)

    def text(self, db: Connection, fleet: WorkerRegistry) -> bytes:
        moment = CollectorRegistry()
        _gauge_queue(db, moment)
        _gauge_fleet(fleet, moment)
        return generate_latest(self._registry) + generate_latest(moment)

    def _count_result(self, result: Result) -> None:
        hardware = result.environment.hardware if result.environment else ""
        self._verdicts.labels(result.verdict.value, hardware).inc()
        if result.phases is None:
            return
        self._lookups.labels("result", "hit" if result.cached else "miss").inc()
        for extension in [] if result.cached else result.extensions:
            self._lookups.labels("build", "hit" if extension.cached else "miss").inc()
        self._gpu_s.labels(hardware).inc(result.device_s)
        for name, spent_s in result.phases:
            self._phases.labels(name.removesuffix("_s")).observe(spent_s)


def _gauge(registry: CollectorRegistry, name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"kerneljudge_{name}", meaning, labels, registry=registry)


def _gauge_queue(db: Connection, registry: CollectorRegistry) -> None:
    depth = _gauge(registry, "queue_depth", "Evaluations that are queued.", "priority")
    of_team = _gauge(registry, "team_queue_depth", "Evaluations that a team has queued.", "team")
    age = _gauge(registry, "queue_age_seconds", "How long the oldest has been queued.", "priority")
    ages_s = dict.fromkeys(Priority, 0.0)
    for line in lanes.waiting(db):
        depth.labels(line.priority.name.lower()).inc(size := lanes.size(db, line))
        of_team.labels(line.team).inc(size)
        (head,) = scheduler.front(db, line, 1)
        queued_at = db.execute(select(E.created_at).where(E.number == head.number)).scalar_one()
        ages_s[line.priority] = max(ages_s[line.priority], (now() - queued_at).total_seconds())
    for priority, age_s in ages_s.items():
        depth.labels(priority.name.lower())
        age.labels(priority.name.lower()).set(age_s)
    running = db.execute(select(func.count()).where(RUNNING)).scalar_one()
    _gauge(registry, "running", "Evaluations that workers hold.").set(running)


def _gauge_fleet(fleet: WorkerRegistry, registry: CollectorRegistry) -> None:
    workers = _gauge(registry, "workers", "Workers that are connected.", "hardware", "state")
    slots = _gauge(registry, "slots", "Evaluations that the ready workers can have under way.", "hardware")
    busy = _gauge(registry, "gpu_utilisation", "The share of time in which a kernel runs.", "worker")
    memory = _gauge(registry, "gpu_memory_bytes", "GPU memory in use.", "worker")
    for group in fleet.ready:
        workers.labels(group.hardware, WorkerState.READY.value).set(group.workers)
        slots.labels(group.hardware).set(group.slots)
    for report in fleet.connected:
        if report.state is not WorkerState.READY:
            workers.labels(report.hardware, report.state.value).inc()
        for gauge, value in ((busy, report.gpu_utilisation), (memory, report.gpu_memory_bytes)):
            if value is not None:
                gauge.labels(report.name).set(value)
    _gauge(registry, "queue_up", "0 while Redis cannot be reached.").set(fleet.silent is not None)
