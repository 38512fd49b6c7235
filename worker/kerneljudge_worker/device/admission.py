"""Admission to a shared device by memory, and the processes that an admitted evaluation runs in."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import partial

from kerneljudge.settings import Settings
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceHandle, DeviceLock
from kerneljudge_worker.device.nvml import Gpu, memory_of
from kerneljudge_worker.device.process_pool import ProcessPair, ProcessPool
from kerneljudge_worker.device.processes import ProcessFactory

MAX_ROUND_CALLS = 16
MAX_ROUND_BYTES = 1 << 30
"""The limits on a round of timed calls, from which follows the memory that an evaluation needs."""

_PROCESSES_BYTES = 2 << 30  # Two CUDA contexts, their libraries and their buffers for flushing the cache.
_COPIES_OF_A_CALL = 6
_PROBLEMS_REMEMBERED = 4096
_SCARCE_SHARE = 0.1
_MAX_CONCURRENCY = 16
_MAX_POOLED_PAIRS = 2


def concurrency_of(settings: Settings, gpu: Gpu | None, cards: int = 1) -> int:
    """Return how many evaluations a worker runs at once, on a host whose cores `cards` GPUs share.

    The default on the CPU is one, since another evaluation's build would disturb the timing.
    """
    if settings.concurrency or gpu is None:
        return settings.concurrency or 1
    room = memory_of(gpu).total_bytes // (2 * _PROCESSES_BYTES)
    return max(1, min(_MAX_CONCURRENCY, len(os.sched_getaffinity(0)) // cards, room))


class SharedDevice:
    """One device as its concurrent evaluations see it: its lock, its memory and its process pool."""

    def __init__(
        self, processes: ProcessFactory, settings: Settings, closing: threading.Event, *, start_ahead: bool
    ) -> None:
        self.processes = processes
        self._lock = DeviceLock(memory_of(processes.gpu).total_bytes)
        concurrency = concurrency_of(settings, processes.gpu)
        self._fair_share_bytes = self._lock.memory_bytes // concurrency
        self._needs_bytes: dict[int, int] = {}
        self._needs_lock = threading.Lock()
        pool_size = min(concurrency, _MAX_POOLED_PAIRS) if start_ahead else 0
        self._pool = ProcessPool(processes, self._lock, partial(TimeBudgets, 0, settings, closing), pool_size)
        for _ in range(pool_size):
            self._pool.replenish()

    @contextlib.contextmanager
    def admit(self, problem_source: str, budgets: TimeBudgets, *, alone: bool) -> Iterator[DeviceHandle]:
        """Wait until the evaluation fits into the device's memory, or with `alone` until it is empty.

        A problem is expected to need what it needed the last time, or at first an equal share.
        """
        needs_bytes = self._needs_bytes.get(hash(problem_source), self._fair_share_bytes)
        with self._lock.admit(self._lock.memory_bytes if alone else needs_bytes, budgets) as device_handle:
            yield device_handle

    @contextlib.contextmanager
    def open_pair(self, device_handle: DeviceHandle) -> Iterator[ProcessPair]:
        """Yield a referee and a candidate, from the pool if it has any, and end them after the block."""
        try:
            with device_handle.budgets.waiting():
                pooled = self._pool.take()
            with pooled or self._pool.start(device_handle) as pair:
                try:
                    yield pair
                finally:
                    pair.candidate.close()  # Before any wait: it may have a kernel running.
                    device_handle.hold("startup")
        finally:
            self._pool.replenish()  # Any earlier, and timing would have to wait for the new pair to start.

    def record_memory_use(self, problem_source: str, call_bytes: int) -> None:
        """Remember what the problem needs for its next admission, given the size of its largest call."""
        round_bytes = max(call_bytes, min(MAX_ROUND_CALLS * call_bytes, MAX_ROUND_BYTES))
        with self._needs_lock:
            self._needs_bytes[hash(problem_source)] = _PROCESSES_BYTES + _COPIES_OF_A_CALL * round_bytes
            if len(self._needs_bytes) > _PROBLEMS_REMEMBERED:
                del self._needs_bytes[next(iter(self._needs_bytes))]

    def is_nearly_full(self) -> bool:
        memory = memory_of(self.processes.gpu)
        return memory.free_bytes < _SCARCE_SHARE * memory.total_bytes

    def close(self) -> None:
        self._pool.close()
