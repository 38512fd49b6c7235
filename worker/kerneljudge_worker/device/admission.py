"""One device, as the evaluations that share it see it: admission by memory, and processes to work in."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import partial

from kerneljudge.settings import Settings
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceHandle, DeviceLock
from kerneljudge_worker.device.nvml import Gpu, memory_of
from kerneljudge_worker.device.process_pool import Pair, ProcessPool
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.timing.measure import ROUND_BYTES, ROUND_CALLS

_PROCESSES_BYTES = 2 << 30  # Two CUDA contexts, their libraries and their buffers for flushing the cache.
_COPIES_OF_A_CALL = 6
_PROBLEMS_REMEMBERED = 4096
_SCARCE_SHARE = 0.1
_MOST_AT_ONCE = 16
_MOST_SPARES = 2


def concurrency_of(settings: Settings, gpu: Gpu | None, cards: int = 1) -> int:
    """A host's `cards` share its cores. On the CPU, another's build would disturb the timing."""
    if settings.concurrency or gpu is None:
        return settings.concurrency or 1
    room = memory_of(gpu).total_bytes // (2 * _PROCESSES_BYTES)
    return max(1, min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)) // cards, room))


class SharedDevice:
    def __init__(
        self, host: ProcessFactory, settings: Settings, closing: threading.Event, *, start_ahead: bool
    ) -> None:
        self.host = host
        self._lease = DeviceLock(memory_of(host.gpu).total_bytes)
        concurrency = concurrency_of(settings, host.gpu)
        self._fair_share_bytes = self._lease.memory_bytes // concurrency
        self._needs_bytes: dict[int, int] = {}
        self._noting = threading.Lock()
        spares = min(concurrency, _MOST_SPARES) if start_ahead else 0
        self._spares = ProcessPool(host, self._lease, partial(TimeBudgets, 0, settings, closing), spares)
        for _ in range(spares):
            self._spares.add_one()

    @contextlib.contextmanager
    def admit(self, problem_source: str, clock: TimeBudgets, *, alone: bool) -> Iterator[DeviceHandle]:
        """By what the problem needed the last time, or at first by an equal share."""
        needs_bytes = self._needs_bytes.get(hash(problem_source), self._fair_share_bytes)
        with self._lease.admit(self._lease.memory_bytes if alone else needs_bytes, clock) as device_handle:
            yield device_handle

    @contextlib.contextmanager
    def open_pair(self, device_handle: DeviceHandle) -> Iterator[Pair]:
        try:
            with device_handle.clock.waiting():
                spare = self._spares.take()
            with spare or self._spares.start(device_handle) as pair:
                try:
                    yield pair
                finally:
                    pair.candidate.close()  # At once: it may have a kernel running.
                    device_handle.hold("turnover")
        finally:
            self._spares.add_one()  # Not before: timing would have to wait for it to start.

    def note_needs(self, problem_source: str, call_bytes: int) -> None:
        round_bytes = max(call_bytes, min(ROUND_CALLS * call_bytes, ROUND_BYTES))
        with self._noting:
            self._needs_bytes[hash(problem_source)] = _PROCESSES_BYTES + _COPIES_OF_A_CALL * round_bytes
            if len(self._needs_bytes) > _PROBLEMS_REMEMBERED:
                del self._needs_bytes[next(iter(self._needs_bytes))]

    def is_nearly_full(self) -> bool:
        memory = memory_of(self.host.gpu)
        return memory.free_bytes < _SCARCE_SHARE * memory.total_bytes

    def close(self) -> None:
        self._spares.close()
