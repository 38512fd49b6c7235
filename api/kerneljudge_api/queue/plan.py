"""Planning what each RQ queue should hold: a job for each free slot, and then the next few."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from kerneljudge._shared.redis_queues import QueueNames, queue_names, rq_job_id
from kerneljudge.models.evaluations import Priority, rescoring_slots
from kerneljudge.models.worker_protocol import Heartbeat
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot, QueuedJob, Turns

# For each slot: a job that it has dequeued but not started, one for the time until the next plan, and a
# spare.
_AHEAD_PER_SLOT = 3
_MIN_AHEAD, _MAX_AHEAD = 12, 768


class Plan(NamedTuple):
    """The content of all RQ queues."""

    queues: dict[str, list[str]]
    """The ids of each queue's RQ jobs, in order, by the queue's name."""
    spare_jobs: int
    """How many jobs can start or end before the plan is out of date, unless new ones are queued."""


def make_plan(
    db: Connection, workers: Mapping[str, Heartbeat], turns: Turns, known_hardware: Collection[str]
) -> Plan:
    """Returns the plan for these workers, which are given by holder."""
    kinds: dict[QueueNames, list[Heartbeat]] = defaultdict(list)
    for worker in workers.values():
        kinds[_queues_of(worker)].append(worker)
    ahead = {
        names: min(max(_AHEAD_PER_SLOT * sum(worker.slots for worker in kind), _MIN_AHEAD), _MAX_AHEAD)
        for names, kind in kinds.items()
    }
    scheduler = FairScheduler(db, turns, sum(ahead.values()) * 4 // 3, known_hardware)
    queues: dict[str, list[str]] = {name: [] for names in kinds for name in names}

    def add(slot: FreeSlot, names: QueueNames) -> bool:
        if job := scheduler.choose(slot):
            queues[_queue_for(job, names)].append(rq_job_id(job.id, job.attempts + 1))
        return job is not None

    held, rescores = scheduler.running.by_holder, scheduler.running.rescores_by_holder
    # A job that any worker could take goes to a GPU, and to the least busy one.
    for holder in sorted(workers, key=lambda h: (workers[h].hardware == "cpu", held[h] / workers[h].slots)):
        worker = workers[holder]
        while held[holder] < worker.slots:
            lowest = Priority.RESCORE if rescores[holder] < rescoring_slots(worker.slots) else Priority.BATCH
            if not add(FreeSlot(holder, worker.hardware, lowest, tuple(worker.backends)), _queues_of(worker)):
                break
    # With several teams or kinds of worker, whatever ends can change whose turn it is, or where a job goes.
    # The queues are then planned again each time, and need not be long.
    is_order_fixed = scheduler.team_count <= 1 and len(kinds) == 1
    for names, (worker, *_) in kinds.items():
        slot = FreeSlot(names.main, worker.hardware, backends=tuple(worker.backends))
        all(add(slot, names) for _ in range(ahead[names] if is_order_fixed else _MIN_AHEAD))
    has_suspects = any(queues[names.suspects] for names in kinds)
    return Plan(queues, min(ahead.values()) // _AHEAD_PER_SLOT if is_order_fixed and not has_suspects else 0)


def _queues_of(worker: Heartbeat) -> QueueNames:
    return queue_names(worker.hardware, tuple(worker.backends))


def _queue_for(job: QueuedJob, names: QueueNames) -> str:
    if job.losses:
        return names.suspects
    return names.rescores if job.lane.priority is Priority.RESCORE else names.main
