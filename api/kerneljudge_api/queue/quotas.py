"""A key's quotas: submissions per minute, submissions queued, and GPU seconds per day.

The rate and the GPU time are each a token bucket that holds one period's worth and refills evenly. Only the
time at which it will be full again is stored: `rate_due` and `gpu_due`, in seconds since 1970.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

from sqlalchemy import ColumnElement, Connection, Double, bindparam, case, exists, func, select, update

from kerneljudge.models.evaluations import Priority
from kerneljudge_api.db.schema import HELD, BatchStage, batch_items, batches, evaluations, keys
from kerneljudge_api.exceptions import OverQuota
from kerneljudge_api.queue import lanes, waiting
from kerneljudge_api.queue.lanes import account_of

K = keys.c

_MINUTE_S, _DAY_S = 60, 86_400
_RETRY_QUEUE_FULL_S = 5
_MAX_CLOCK_SKEW_S = 2
_RETRY_NEVER_S = 3600  # Longer than a client keeps retrying, since waiting will not help.

_SELECT_KEY = select(keys).where(K.number == bindparam("key"))
_LOCK_KEY = _SELECT_KEY.with_for_update(key_share=True)
# The items of batches that are accepted, but not yet in their lanes.
_HELD_SIZES = (
    select(evaluations.c.line, func.count().label("size"))
    .join_from(batches, batch_items, batch_items.c.batch == batches.c.number)
    .join(evaluations, evaluations.c.submission == batch_items.c.submission)
    .where(batches.c.stage == BatchStage.ACCEPTED, evaluations.c.status == HELD)
    .group_by(evaluations.c.line)
)
_UPDATE_KEY = update(keys).where(K.number == bindparam("key"))
_OUT_OF_GPU_TIME = select(K.number).where(K.gpu_due > bindparam("due"))
_NOW, _USED = bindparam("now", type_=Double), bindparam("used_s", type_=Double)
_CHARGE = _UPDATE_KEY.values(
    charged_at=_NOW,
    gpu_s_used=K.gpu_s_used + _USED,
    gpu_due=case((K.gpu_due > _NOW, K.gpu_due), else_=_NOW)
    + func.coalesce(_USED * _DAY_S / K.gpu_s_per_day, 0),
)


class QuotaUsage:
    """One key's use of its quotas. It is valid within one transaction, and a write must `lock` the key."""

    def __init__(self, db: Connection, key: int, *, lock: bool = True) -> None:
        self._db = db
        self._row = db.execute(_SELECT_KEY, {"key": key}).one()
        if lock and (self._row.per_minute or self._row.max_queued):
            self._row = db.execute(_LOCK_KEY, {"key": key}).one()
        self._now = time.time()
        self._rate_due = max(self._row.rate_due, self._now)
        self._taken = 0

    def check(self, count: int) -> None:
        """Raises `OverQuota` unless the key may send `count` submissions.

        A batch that is larger than the rate may overdraw it, but only from a full bucket.
        """
        self._check_gpu_time()
        self._check_queue(count)
        if rate := self._row.per_minute:
            self._check_rate(rate, count)

    def take(self, count: int) -> None:
        """Uses up quota for `count` submissions, or raises `OverQuota` and uses none."""
        self.check(count)
        if rate := self._row.per_minute:
            self._rate_due += count * _MINUTE_S / rate
            self._db.execute(
                _UPDATE_KEY, {"key": self._row.number, "rate_due": self._rate_due, "charged_at": self._now}
            )
        self._taken += count

    def _check_gpu_time(self) -> None:
        if (wait_s := self._row.gpu_due - _DAY_S - self._now) > 0:
            raise OverQuota(f"This key has used its {self._row.gpu_s_per_day:,} s of GPU time a day.", wait_s)

    def _check_queue(self, count: int) -> None:
        if (max_queued := self._row.max_queued) is None:
            return
        if count > max_queued:
            raise OverQuota(
                f"This key may have {max_queued:,} submissions queued. Split the batch.", _RETRY_NEVER_S
            )
        if (queued := self._queued + self._taken) + count > max_queued:
            raise OverQuota(
                f"This key has {queued:,} submissions queued, and may have {max_queued:,}.",
                _RETRY_QUEUE_FULL_S,
            )

    def _check_rate(self, rate: int, count: int) -> None:
        wait_s = self._rate_due - self._now - (rate - min(count, rate)) * _MINUTE_S / rate
        if wait_s > 1e-3:
            raise OverQuota(f"This key may send {rate:,} submissions a minute.", wait_s)

    @cached_property
    def _queued(self) -> int:
        own_lanes = [lane for lane in lanes.non_empty(self._db) if lane.key == self._row.number]
        held = sum(
            row.size for row in self._db.execute(_HELD_SIZES) if account_of(row.line).key == self._row.number
        )
        return (
            held
            + waiting.count_of_key(self._db, self._row.number)
            + sum(
                lanes.size(self._db, lane) for lane in own_lanes if lane.priority is not Priority.CONFIRMATION
            )
        )


def take(db: Connection, key: int | None, count: int) -> None:
    """Uses up the key's quota for `count` submissions, or raises `OverQuota`.

    Without a key there is no limit.
    """
    if key is not None and count:
        QuotaUsage(db, key).take(count)


def charge(db: Connection, uses: Iterable[tuple[str | None, float]]) -> None:
    """Charges GPU time to the keys. Each use is a job's stored lane, and its seconds."""
    seconds_by_key: dict[int, float] = defaultdict(float)
    for lane, used_s in uses:
        if (key := account_of(lane).key) is not None and used_s > 0:
            seconds_by_key[key] += used_s
    for key, used_s in sorted(seconds_by_key.items()):  # In one order, so that two writers cannot deadlock.
        db.execute(_CHARGE, {"key": key, "used_s": min(used_s, _DAY_S), "now": time.time()})


def has_clock_stepped_back(db: Connection) -> bool:
    """Whether a key was charged at a time that has not come yet."""
    return (
        db.scalar(select(K.number).where(K.charged_at > time.time() + _MAX_CLOCK_SKEW_S).limit(1)) is not None
    )


def follow_clock(db: Connection) -> None:
    """Moves such keys' times back with the clock. Otherwise their buckets would not refill meanwhile."""
    at = time.time()
    step = K.charged_at - at
    moved = {"rate_due": K.rate_due - step, "gpu_due": K.gpu_due - step, "charged_at": at}
    db.execute(update(keys).where(K.charged_at > at + _MAX_CLOCK_SKEW_S).values(moved))


def is_any_out_of_gpu_time() -> ColumnElement[bool]:
    """Returns the condition that `out_of_gpu_time` can find a key, to add to a query that is made anyway."""
    return exists().where(K.gpu_due > bindparam("due", type_=Double, callable_=lambda: time.time() + _DAY_S))


def out_of_gpu_time(db: Connection, among: Collection[int | None]) -> set[int]:
    """Returns the keys that have used up their GPU time. It skips the query if `among` has no key.

    Their queued jobs have to wait. Otherwise one large batch would get around the quota.
    """
    return set(db.scalars(_OUT_OF_GPU_TIME, {"due": time.time() + _DAY_S})) if any(among) else set()
