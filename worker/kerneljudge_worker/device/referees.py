"""The referees that are kept between evaluations. Each serves one problem's text, for one team."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kerneljudge_worker.device.process_pool import ReadyProcess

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
    idle_since: float = 0

    @property
    def is_trusted(self) -> bool:
        """Whether it has yet to run a request's own reference, which could make it say anything."""
        return not (self.key.is_inline and self.evaluations)


class IdleReferees:
    """The frozen referees that wait for another evaluation. `retire` ends one that is no longer kept."""

    def __init__(self, retire: Callable[[ReadyProcess], object], max_count: int, max_bytes: int) -> None:
        self._retire = retire
        self._max_count, self._max_bytes = max_count, max_bytes
        self._idle: list[Referee] = []
        """The one that has waited longest comes first."""
        self._lock = threading.Lock()

    def take(self, key: RefereeKey) -> Referee | None:
        with self._lock:
            for referee in [referee for referee in reversed(self._idle) if referee.key == key]:
                self._idle.remove(referee)
                if referee.ready.process.is_usable():
                    referee.kept_bytes = None
                    return referee
                self._retire(referee.ready)
        return None

    def give_back(self, referee: Referee) -> None:
        """Keep the referee if it has ended its evaluation in order, and otherwise retire it."""
        referee.evaluations, referee.idle_since = referee.evaluations + 1, time.monotonic()
        if referee.kept_bytes is None or referee.evaluations == _MAX_EVALUATIONS:
            self._retire(referee.ready)
            return
        with self._lock:
            self._idle.append(referee)
        self.trim()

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
