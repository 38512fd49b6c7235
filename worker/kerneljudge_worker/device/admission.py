"""Admission to a shared device by memory, and how many evaluations a worker runs at once."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kerneljudge.settings import Settings
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceHandle, DeviceLock
from kerneljudge_worker.device.nvml import Gpu, memory_of, share_of
from kerneljudge_worker.device.pairs import PairSupply
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.periodic import run_periodically

MAX_ROUND_CALLS = 32
MAX_ROUND_BYTES = 1 << 29
"""The limits on a round of timed calls, from which follows the memory that an evaluation needs."""

_PROCESSES_BYTES = 2 << 30  # Two CUDA contexts, their libraries and their buffers for flushing the cache.
_HOST_BYTES = 2 << 30  # The same two processes, on the host.
_COPIES_OF_A_CALL = 6
_COPIES_OF_THE_WEIGHTS = 3
_PROBLEMS_REMEMBERED = 4096
_SCARCE_SHARE = 0.1
_SPARE_SHARE = 0.3  # With less of the memory free, idle referees are ended.
_MAX_CONCURRENCY = 16
_POLL_INTERVAL_S = 0.25


def concurrency_of(settings: Settings, gpu: Gpu | None, cards: int = 1) -> int:
    """Return how many evaluations a worker runs at once, in a container that has workers for `cards` GPUs.

    The default on the CPU is one, since another evaluation's build would disturb the timing.
    """
    if settings.concurrency or gpu is None:
        return settings.concurrency or 1
    share, room = share_of(cards), memory_of(gpu).total_bytes // (2 * _PROCESSES_BYTES)
    return max(1, min(_MAX_CONCURRENCY, share.cores, share.memory_bytes // _HOST_BYTES, room))


class SharedDevice:
    """One device as its concurrent evaluations see it: its lock, its memory and its processes."""

    def __init__(
        self, processes: ProcessFactory, settings: Settings, closing: threading.Event, *, start_ahead: bool
    ) -> None:
        self.processes = processes
        self._lock = DeviceLock(memory_of(processes.gpu).total_bytes)
        concurrency = concurrency_of(settings, processes.gpu)
        self._fair_share_bytes = self._lock.memory_bytes // concurrency
        self._sizes: dict[int, tuple[int, int]] = {}
        self._sizes_lock = threading.Lock()
        self._speed = 1.0
        new_budgets = partial(TimeBudgets, 0, settings, closing)
        self.pairs = PairSupply(processes, self._lock, new_budgets, concurrency, start_ahead=start_ahead)
        self._polling = contextlib.ExitStack()
        self._polling.enter_context(run_periodically(self._poll, _POLL_INTERVAL_S))

    def needs_bytes(self, problem_source: str, expected: tuple[int, int] | None) -> int:
        """Return how much memory to reserve for an evaluation of the problem.

        That is what it needed the last time, or else follows from the `expected` sizes of a call and of the
        weights, or else is an equal share.
        """
        if known := self._sizes.get(hash(problem_source)):
            return _needs_bytes(*known)
        if expected:  # A submission must not be able to keep all others out.
            return min(_needs_bytes(*expected), self._lock.memory_bytes // 2)
        return self._fair_share_bytes

    @contextlib.contextmanager
    def admit(self, needs_bytes: int | None, budgets: TimeBudgets) -> Iterator[DeviceHandle]:
        """Wait until that much of the device's memory is free, or with None until nobody else uses it."""
        with self._lock.admit(needs_bytes or self._lock.memory_bytes, budgets) as device_handle:
            if needs_bytes is None or (
                needs_bytes > self._fair_share_bytes and needs_bytes > self._free_bytes()
            ):
                with budgets.waiting():
                    self.pairs.retire_idle_referees()
            budgets.speed = lambda: self._speed if device_handle.held == "shared" else 1
            yield device_handle

    def record_memory_use(self, problem_source: str, call_bytes: int, weight_bytes: int) -> None:
        """Remember what the problem needs for its next admission, given the size of its largest case."""
        with self._sizes_lock:
            self._sizes[hash(problem_source)] = call_bytes, weight_bytes
            if len(self._sizes) > _PROBLEMS_REMEMBERED:
                del self._sizes[next(iter(self._sizes))]

    def is_nearly_full(self, call_bytes: int | None) -> bool:
        """Return whether a call of that size, or of an unknown size, may have failed to get memory."""
        enough_bytes = _SCARCE_SHARE * self._lock.memory_bytes
        if call_bytes is not None:
            enough_bytes = min(enough_bytes, _PROCESSES_BYTES + call_bytes)
        return self._free_bytes() < enough_bytes

    def close(self) -> None:
        self._polling.close()
        self.pairs.close()

    def _free_bytes(self) -> int:
        return memory_of(self.processes.gpu).free_bytes

    def _poll(self) -> None:
        gpu, sharing = self.processes.gpu, self._lock.count_sharing()
        self._lock.gpu_busy_share = (gpu.utilisation() or 0) if gpu and sharing else 0
        self._speed = self._lowest_speed() if sharing > 1 else 1
        is_wanted = sharing and self._free_bytes() < _SPARE_SHARE * self._lock.memory_bytes
        self.pairs.referees.trim(0 if is_wanted else None)

    def _lowest_speed(self) -> float:
        """Return the least share of its own speed that an evaluation has, beside those that are running.

        It gets its turn on the cores, and on the GPU for as much of the time as that is busy.
        """
        runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        lost_on_gpu = self._lock.gpu_busy_share * (1 - 1 / max(self._lock.count_gpu_users(), 1))
        return min(1, (os.cpu_count() or 1) / max(runnable, 1)) * (1 - lost_on_gpu)


def _needs_bytes(call_bytes: int, weight_bytes: int) -> int:
    round_bytes = max(call_bytes, min(MAX_ROUND_CALLS * call_bytes, MAX_ROUND_BYTES))
    return _PROCESSES_BYTES + _COPIES_OF_A_CALL * round_bytes + _COPIES_OF_THE_WEIGHTS * weight_bytes
