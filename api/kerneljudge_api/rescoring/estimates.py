"""Which submissions a re-score selects, and how long it will take."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean

from sqlalchemy import Connection, func, select

from kerneljudge._shared.hardware import find_hardware
from kerneljudge.models.evaluations import WorkerGroup, rescoring_slots
from kerneljudge.models.rescores import RescoreRequest
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Status
from kerneljudge_api.db.schema import entries, evaluations, submissions
from kerneljudge_api.db.transactions import (
    AnySelect,
    now,
)
from kerneljudge_api.problems.files import FileReading
from kerneljudge_api.submissions.search import Search

E, S = evaluations.c, submissions.c

_SAMPLE_SIZE = 500


@dataclass(frozen=True)
class RescoreEstimate:
    """The size and expected duration of a re-score that has not started."""

    at: datetime
    """When it was counted. Submissions that finish later are not re-scored."""
    sizes: dict[str | None, int]
    """The number of selected submissions, by problem."""
    estimated_s: float | None

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


def estimate_size(
    db: Connection, request: RescoreRequest, readings: list[FileReading], workers: Sequence[WorkerGroup]
) -> RescoreEstimate:
    """Counts the selected submissions, and estimates the duration from a sample of their results."""
    edited = {reading.name: reading.edited.version for reading in readings if reading.edited}
    at, search = now(), Search(request, edited=edited)
    counted = selected(db, search, at, select(S.problem, func.count())).group_by(S.problem)
    sizes = {row[0]: row[1] for row in db.execute(counted)}
    total = sum(sizes.values())
    is_confirmed_best = select(entries.c.confirmed).where(
        entries.c.evaluation == S.evaluation, entries.c.is_best
    )
    query = select(E.result, is_confirmed_best.scalar_subquery()).join_from(
        submissions, evaluations, E.number == S.evaluation
    )
    rows = db.execute(selected(db, search, at, query).order_by(search.order.desc()).limit(_SAMPLE_SIZE))
    sample = [
        (Result.model_validate_json(text), 2 if is_measured_twice else 1) for text, is_measured_twice in rows
    ]
    judged_on = {result.environment.hardware for result, _ in sample if result.environment}
    wanted = {request.on_hardware} if request.on_hardware else judged_on
    suitable = [group for group in workers if any(find_hardware(name, [group.hardware]) for name in wanted)]
    return RescoreEstimate(at, sizes, _estimate_s(total, sample, suitable))


def selected(db: Connection, search: Search, at: datetime, query: AnySelect) -> AnySelect:
    """Restricts the query to the matching submissions that were done by the time `at`."""
    return search.narrow(db, query).where(S.status == Status.DONE, S.finished_at <= at)


def _estimate_s(
    total: int, sample: Sequence[tuple[Result, int]], workers: Sequence[WorkerGroup]
) -> float | None:
    """Estimates the duration from sampled results, each with the number of times it will be measured.

    Timing needs a device to itself, whereas building and verifying need only a slot.
    """
    phases = [(result.phases, times) for result, times in sample if result.phases and not result.cached]
    if not phases:
        return None if total else 0
    devices = sum(group.workers for group in workers) or 1
    slots = sum(group.workers * rescoring_slots(group.slots // group.workers) for group in workers) or 1
    exclusive_s = fmean(spent.time_s * times for spent, times in phases) / min(devices, total)
    shared_s = fmean((spent.build_s + spent.verify_s) * times for spent, times in phases) / min(slots, total)
    return round(total * (exclusive_s + shared_s), 1)
