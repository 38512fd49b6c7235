"""The process pool: referees and candidates that are started before their submission arrives."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from kerneljudge_sandbox.confinement.linux import sealed_memory
from kerneljudge_sandbox.ipc.candidate_messages import SYNC_FLAGS_BYTES
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess, SandboxFailure
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceHandle, DeviceLock
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.readiness import await_ready

_log = logging.getLogger(__name__)

_STARTS_AT_ONCE = 6  # The driver makes one context at a time, and exclusive timing waits for them all.


@dataclass(frozen=True)
class ProcessPair:
    """A referee and a candidate that are ready. A pair serves one evaluation only."""

    referee: ConfinedProcess
    candidate: ConfinedProcess
    sync_flags: int
    """The descriptor of the memory that timed calls on a GPU are signalled through."""

    @classmethod
    def start(cls, processes: ProcessFactory) -> Self:
        """Start both, and only then wait for them, so that they initialise CUDA side by side."""
        with contextlib.ExitStack() as started:
            started.callback(os.close, sync_flags := sealed_memory(SYNC_FLAGS_BYTES))
            pair = cls(
                started.enter_context(processes.start_referee()),
                started.enter_context(processes.start_candidate()),
                sync_flags,
            )
            await_ready(pair.referee, "referee")
            await_ready(pair.candidate, "candidate")
            started.pop_all()
        return pair

    def cleared_sync_flags(self) -> int:
        """Unset all sync flags for a new round, and return their descriptor."""
        os.pwrite(self.sync_flags, bytes(SYNC_FLAGS_BYTES), 0)
        return self.sync_flags

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.sync_flags)
        with self.referee:
            self.candidate.close()


class ProcessPool:
    """A pool of up to `size` unused process pairs, which are started in the background."""

    def __init__(
        self, processes: ProcessFactory, lock: DeviceLock, new_budgets: Callable[[], TimeBudgets], size: int
    ) -> None:
        self._processes = processes
        self._lock = lock
        self._new_budgets = new_budgets
        self._size = size
        self._executor = ThreadPoolExecutor(_STARTS_AT_ONCE, "process-pool")
        self._pairs: list[Future[ProcessPair]] = []
        self._pairs_lock = threading.Lock()
        self._start_slots = threading.Semaphore(_STARTS_AT_ONCE)

    def replenish(self) -> None:
        """Begin to start another pair, unless the pool is full. It does not wait."""
        with self._pairs_lock:
            if len(self._pairs) < self._size:
                self._pairs.append(self._executor.submit(self._start_pooled_pair))

    def take(self) -> ProcessPair | None:
        """Return the oldest pair, or None if there is none or it has failed.

        It waits for a pair that is still starting, so the caller must not hold the device lock.
        """
        with self._pairs_lock:
            if not self._pairs:
                return None
            starting = self._pairs.pop(0)
        try:
            pair = starting.result()
        except Abandoned:
            return None
        except (SandboxFailure, OSError) as error:
            _log.warning("A pooled process could not start: %s", error)
            return None
        if pair.referee.is_usable() and pair.candidate.is_usable():
            return pair
        with pair:  # A process that died in the pool must not become the next submission's verdict.
            return None

    def start(self, device_handle: DeviceHandle) -> ProcessPair:
        """Start a pair and wait for it. The caller must not hold the device lock, and does not afterwards."""
        with contextlib.ExitStack() as held:
            with device_handle.budgets.waiting():
                held.enter_context(self._start_slots)
            device_handle.hold("startup")
            held.callback(device_handle.hold, None)
            return ProcessPair.start(self._processes)

    def close(self) -> None:
        while self._pairs:
            with self.take() or contextlib.nullcontext():
                pass
        self._executor.shutdown()

    def _start_pooled_pair(self) -> ProcessPair:
        with self._lock.admit(0, self._new_budgets()) as device_handle:
            return self.start(device_handle)
