"""Prometheus gauges of the queue and the workers. They describe the whole deployment, not one process."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from sqlalchemy import Connection, func, select

from kerneljudge.models.evaluations import Priority, WorkerState
from kerneljudge_api.db.schema import evaluations
from kerneljudge_api.db.transactions import now
from kerneljudge_api.queue import lanes, scheduler
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.jobs import RUNNING

E = evaluations.c


def render(db: Connection, fleet: Fleet, *, redis_up: bool) -> bytes:
    """Measures the gauges, and returns them in Prometheus's text format."""
    registry = CollectorRegistry()
    _add_queue_gauges(registry, db)
    _add_fleet_gauges(registry, fleet)
    _gauge(registry, "queue_up", "0 while Redis cannot be reached.").set(redis_up)
    return generate_latest(registry)


def _gauge(registry: CollectorRegistry, name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"kerneljudge_{name}", description, labels, registry=registry)


def _add_queue_gauges(registry: CollectorRegistry, db: Connection) -> None:
    depth = _gauge(registry, "queue_depth", "Evaluations that are queued.", "priority")
    team_depth = _gauge(registry, "team_queue_depth", "Evaluations that a team has queued.", "team")
    age = _gauge(registry, "queue_age_seconds", "How long the oldest evaluation has been queued.", "priority")
    ages_s = dict.fromkeys(Priority, 0.0)
    for lane in lanes.non_empty(db):
        size = lanes.size(db, lane)
        depth.labels(lane.priority.name.lower()).inc(size)
        team_depth.labels(lane.team).inc(size)
        (oldest,) = scheduler.front(db, lane, 1)
        queued_at = db.execute(select(E.created_at).where(E.number == oldest.number)).scalar_one()
        ages_s[lane.priority] = max(ages_s[lane.priority], (now() - queued_at).total_seconds())
    for priority, age_s in ages_s.items():
        depth.labels(priority.name.lower())  # Reports 0 for a priority that has no lane.
        age.labels(priority.name.lower()).set(age_s)
    running = db.execute(select(func.count()).where(RUNNING)).scalar_one()
    _gauge(registry, "running", "Evaluations that are leased to workers.").set(running)


def _add_fleet_gauges(registry: CollectorRegistry, fleet: Fleet) -> None:
    workers = _gauge(registry, "workers", "Workers that are connected.", "hardware", "state")
    slots = _gauge(registry, "slots", "Evaluations that the ready workers can run at once.", "hardware")
    utilisation = _gauge(registry, "gpu_utilisation", "The share of time in which a kernel runs.", "worker")
    memory = _gauge(registry, "gpu_memory_bytes", "GPU memory in use.", "worker")
    for group in fleet.groups:
        workers.labels(group.hardware, WorkerState.READY.value).set(group.workers)
        slots.labels(group.hardware).set(group.slots)
    for report in fleet.connected.values():
        if report.state is not WorkerState.READY:
            workers.labels(report.hardware, report.state.value).inc()
        for gauge, value in ((utilisation, report.gpu_utilisation), (memory, report.gpu_memory_bytes)):
            if value is not None:
                gauge.labels(report.name).set(value)
