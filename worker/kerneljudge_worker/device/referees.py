"""The referees that are kept between evaluations. Each serves one problem's text, for one team."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kerneljudge_worker.device.process_pool import ReadyProcess

_WAIT_FOR_EACH_S = 0.25  # About what a new referee costs everybody, in the driver's time.
_MAX_IDLE_S = 300
_MAX_EVALUATIONS = 1000  # Libraries' caches grow with each.


class RefereeKey(NamedTuple):
    """All that two evaluations must have in common in order to use one referee."""

    team: str | None
    problem_source: str
    is_inline: bool


@dataclass(eq=False)
class Referee:
    """A referee, and what the worker knows of it from earlier evaluations."""

    ready: ReadyProcess
    key: RefereeKey
    evaluations: int = 0
    """How many it has finished."""
    is_reusable: bool = False
    """Whether its problem's code leaves nothing behind in it."""
    kept_bytes: int | None = None
    """The size of the weights that it keeps, once it has dropped all else of an evaluation."""
    overheads_us: list[float] = field(default_factory=list)
    """The baseline timer's latest readings for its calibration calls, which were taken at `calibrated_at`."""
    calibrated_at: float = -float("inf")
    confirmed_at: float = -float("inf")
    """When its calibration with a candidate last agreed with the GPU's usual overhead."""
    idle_since: float = 0

    @property
    def is_trusted(self) -> bool:
        """Whether it has yet to run a request's own reference, which could make it say anything."""
        return not (self.key.is_inline and self.evaluations)


class KeptReferees:
    """The frozen referees that wait for another evaluation. `retire` ends one that is no longer kept."""

    def __init__(self, retire: Callable[[ReadyProcess], object], max_count: int, max_bytes: int) -> None:
        self._retire = retire
        self._max_count, self._max_bytes = max_count, max_bytes
        self._idle: list[Referee] = []
        """The one that has waited longest comes first."""
        self._busy = Counter[RefereeKey]()
        self._lock = threading.Condition()

    def is_busy(self, key: RefereeKey) -> bool:
        """Return whether an evaluation is using a referee of that key."""
        return key in self._busy

    @contextlib.contextmanager
    def using(self, key: RefereeKey, start: Callable[[], ReadyProcess], *, reuse: bool) -> Iterator[Referee]:
        """Yield a kept referee or a new one. Afterwards keep it, if it has ended its evaluation in order."""
        with self._lock:
            referee = self._take(key) if reuse else None
            self._busy[key] += 1
        try:
            referee = referee or Referee(start(), key)
            yield referee
        finally:
            with self._lock:
                self._busy -= Counter([key])
                if referee is not None:
                    self._give_back(referee)
                self._lock.notify_all()

    def trim(self, max_count: int | None = None) -> None:
        """Retire those that have waited longest, until the rest are within every limit."""
        max_count = self._max_count if max_count is None else max_count
        with self._lock:
            while self._idle and (
                len(self._idle) > max_count
                or sum(referee.kept_bytes or 0 for referee in self._idle) > self._max_bytes
                or time.monotonic() - self._idle[0].idle_since > _MAX_IDLE_S
            ):
                self._retire(self._idle.pop(0).ready)

    def _take(self, key: RefereeKey) -> Referee | None:
        """Return an idle referee. The more are busy, the longer it waits for one of them."""
        started = time.monotonic()
        while True:
            for referee in [referee for referee in reversed(self._idle) if referee.key == key]:
                self._idle.remove(referee)
                if referee.ready.process.is_usable():
                    referee.kept_bytes = None
                    return referee
                self._retire(referee.ready)
            if (left_s := started + _WAIT_FOR_EACH_S * self._busy[key] - time.monotonic()) <= 0:
                return None
            self._lock.wait(left_s)

    def _give_back(self, referee: Referee) -> None:
        referee.evaluations, referee.idle_since = referee.evaluations + 1, time.monotonic()
        if referee.kept_bytes is None or referee.evaluations == _MAX_EVALUATIONS:
            self._retire(referee.ready)
        else:
            self._idle.append(referee)
            self.trim()
