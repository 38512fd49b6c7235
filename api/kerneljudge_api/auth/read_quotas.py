"""The quota on reading. Each API process counts by itself, in memory, so that a read writes nothing."""

import time
from collections.abc import Hashable

from cachetools import LRUCache

from kerneljudge_api.exceptions import OverQuota

BYTES_PER_READ = 64 << 10
"""Each time that a response has this many more bytes, it counts as one more read."""
_MINUTE_S = 60
_MAX_READERS = 100_000


class ReadQuotas:
    """A token bucket for each reader, which holds a minute's reads. Use it on the event loop only."""

    def __init__(self) -> None:
        self._full_at = LRUCache[Hashable, float](_MAX_READERS)

    def take(self, reader: Hashable, per_minute: int, who: str) -> None:
        """Counts one read, or raises `OverQuota` with a message that starts with `who`."""
        wait_s = (
            self._full_at.get((reader, per_minute), 0) - time.monotonic() - _MINUTE_S * (1 - 1 / per_minute)
        )
        if wait_s > 0:
            raise OverQuota(f"{who} may make {per_minute:,} reads a minute.", wait_s)
        self.charge(reader, per_minute, 1)

    def charge(self, reader: Hashable, per_minute: int, reads: float) -> None:
        """Counts reads that have happened. They may overdraw the bucket."""
        full_at = max(self._full_at.get((reader, per_minute), 0), time.monotonic())
        self._full_at[reader, per_minute] = full_at + reads * _MINUTE_S / per_minute
