"""A bounded cache whose values are good for as long as a stamp stays the same."""

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

T = TypeVar("T")


class Memo:
    """For each key, the value of the latest stamp that was asked for. The least recently made go first."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._kept: dict[Hashable, tuple[Hashable, object, int]] = {}
        self._weight = 0
        self._lock = threading.Lock()

    def peek(self, key: Hashable) -> object:
        """Whatever its stamp."""
        return self._kept.get(key, (None, None))[1]

    def get(self, key: Hashable, stamp: Hashable, make: Callable[[], T], weigh: Callable[[T], int]) -> T:
        if (kept := self._kept.get(key)) is not None and kept[0] == stamp:
            return cast(T, kept[1])
        value = make()
        with self._lock:
            self._weight += (weight := weigh(value) + 1) - self._kept.pop(key, (0, 0, 0))[2]
            self._kept[key] = stamp, value, weight
            while self._weight > self._capacity:
                self._weight -= self._kept.pop(next(iter(self._kept)))[2]
        return value
