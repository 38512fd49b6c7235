"""A referee and a candidate, started before the submission that will use them has arrived."""

import contextlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess, SandboxFailure
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceHandle, DeviceLock
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.readiness import await_ready

_log = logging.getLogger(__name__)

_STARTS_AT_ONCE = 6  # The driver makes one context at a time, and a long call's timing waits for them all.


@dataclass(frozen=True)
class Pair:
    """Ready, and used for one evaluation only."""

    referee: ConfinedProcess
    candidate: ConfinedProcess

    @classmethod
    def start(cls, host: ProcessFactory) -> Self:
        """The two start CUDA side by side."""
        with contextlib.ExitStack() as started:
            pair = cls(
                started.enter_context(host.start_referee()), started.enter_context(host.start_candidate())
            )
            await_ready(pair.referee, "referee")
            await_ready(pair.candidate, "candidate")
            started.pop_all()
        return pair

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.referee:
            self.candidate.close()


class ProcessPool:
    def __init__(
        self, host: ProcessFactory, lease: DeviceLock, new_clock: Callable[[], TimeBudgets], most: int
    ) -> None:
        self._host = host
        self._lease = lease
        self._new_clock = new_clock
        self._most = most
        self._pool = ThreadPoolExecutor(_STARTS_AT_ONCE, "spare")
        self._pairs: list[Future[Pair]] = []
        self._counting = threading.Lock()
        self._starting = threading.Semaphore(_STARTS_AT_ONCE)

    def add_one(self) -> None:
        """Returns at once."""
        with self._counting:
            if len(self._pairs) < self._most:
                self._pairs.append(self._pool.submit(self._start_spare))

    def take(self) -> Pair | None:
        """Waits for one that is starting, so the caller must not hold the device."""
        with self._counting:
            if not self._pairs:
                return None
            starting = self._pairs.pop(0)
        try:
            pair = starting.result()
        except Abandoned:
            return None
        except (SandboxFailure, OSError) as error:
            _log.warning("A spare process could not start: %s", error)
            return None
        if pair.referee.is_usable() and pair.candidate.is_usable():
            return pair
        with pair:  # That must not become the next submission's verdict.
            return None

    def start(self, device_handle: DeviceHandle) -> Pair:
        """The caller must not hold the device, and does not afterwards."""
        with contextlib.ExitStack() as held:
            with device_handle.clock.waiting():
                held.enter_context(self._starting)
            device_handle.hold("turnover")
            held.callback(device_handle.hold, None)
            return Pair.start(self._host)

    def close(self) -> None:
        while self._pairs:
            with self.take() or contextlib.nullcontext():
                pass
        self._pool.shutdown()

    def _start_spare(self) -> Pair:
        with self._lease.admit(0, self._new_clock()) as device_handle:
            return self.start(device_handle)
