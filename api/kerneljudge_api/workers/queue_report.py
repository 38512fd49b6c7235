"""The report of the queue: what is running where, and what each other job waits for."""

from collections import Counter

from sqlalchemy import ColumnElement, Connection, select

from kerneljudge.models.evaluations import Priority, QueueItem, QueueState
from kerneljudge.models.submissions import Status, Unranked
from kerneljudge_api.db.schema import WAITING, evaluations, submissions
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.queue import jobs, lanes, scheduler
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.lanes import Lane, parse_lane

E, S = evaluations.c, submissions.c

_MAX_LISTED = 100
_JOBS = (
    select(E.number, E.status, E.line, E.holder, E.running_on, E.started_at, E.purpose)
    .add_columns(E.created_at.label("queued_at"), S.id.label("submission_id"), S.problem, S.submitter)
    .join_from(evaluations, submissions, S.number == E.submission)
    .order_by(E.priority, E.number)
    .limit(_MAX_LISTED)
)


class QueueReport:
    """Describes the queue as one snapshot of the database has it. Without `sees_trials`, it lists none."""

    def __init__(self, db: Connection, fleet: Fleet, *, sees_trials: bool) -> None:
        self._db, self._fleet = db, fleet
        self._jobs = _JOBS if sees_trials else _JOBS.where(S.unranked.is_distinct_from(Unranked.TRIAL))
        self._lanes = lanes.non_empty(db)
        self._over_quota = set(self._lanes) - set(scheduler.runnable_lanes(db))

    def state(self, turns: scheduler.Turns) -> QueueState:
        by_team = Counter[str]()
        by_priority = {priority.name.lower(): 0 for priority in Priority}
        for lane in self._lanes:
            size = lanes.size(self._db, lane)
            by_team[lane.team] += size
            by_priority[lane.priority.name.lower()] += size
        fronts = (
            scheduler.front(self._db, lane, _MAX_LISTED) for lane in list(self._over_quota)[:_MAX_LISTED]
        )
        held = self._list(E.number.in_([job.number for front in fronts for job in front]))
        return QueueState(
            waiting=by_priority,
            running=self._list(jobs.RUNNING),
            next=self._next(turns),
            held=(held + self._list(E.status == WAITING))[:_MAX_LISTED],
            workers=self._fleet.groups,
            fleet=self._fleet.reports(),
            lost=self._fleet.lost(),
            teams=by_team,
        )

    def first_job_of(self, submission_id: str) -> QueueItem | None:
        """Returns a submission's first evaluation, if that is queued or running."""
        return next(iter(self._list((E.id == submission_id) & jobs.UNFINISHED)), None)

    def _next(self, turns: scheduler.Turns) -> list[QueueItem]:
        fair, any_slot = (
            scheduler.FairScheduler(self._db, turns, _MAX_LISTED),
            scheduler.FreeSlot("", hardware=None),
        )
        numbers = [row.number for _ in range(_MAX_LISTED) if (row := fair.choose(any_slot))]
        found = {row.number: row for row in self._db.execute(self._jobs.where(E.number.in_(numbers)))}
        return [self._as_item(found[number]) for number in numbers if number in found]

    def _list(self, condition: ColumnElement[bool]) -> list[QueueItem]:
        return list(map(self._as_item, self._db.execute(self._jobs.where(condition))))

    def _as_item(self, row: AnyRow) -> QueueItem:
        if row.status == Status.RUNNING:
            return QueueItem(**row._asdict(), hardware=row.running_on, worker=row.holder.partition(":")[2])
        lane = parse_lane(row.line)
        cause = "the result of an equal submission" if row.status == WAITING else self._obstacle(lane)
        waiting = {"started_at": None, "hardware": lane.hardware, "waits_for": cause}
        return QueueItem.model_validate(row._asdict() | waiting)

    def _obstacle(self, lane: Lane) -> str:
        """Returns what the lane's jobs wait for."""
        if lane in self._over_quota:
            return "its key's quota of GPU time, which is spent"
        needs = " and ".join(filter(None, [lane.hardware, *lane.backends]))
        worker = f"a worker with {needs}" if needs else "a worker"
        if not any(
            lane.suits_worker(one.hardware, one.backends, self._fleet.known)
            for one in self._fleet.ready.values()
        ):
            return f"{worker}; none is taking jobs"
        slot = f"a free slot on {worker}" if needs else "a free slot"
        return f"{slot}, after all other work" if lane.priority is Priority.RESCORE else slot
