"""The supply of process pairs: a new candidate for each evaluation, and a referee that may have served."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass

from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.budgets import TimeBudgets
from kerneljudge_worker.device.lock import DeviceHandle, DeviceLock
from kerneljudge_worker.device.process_pool import ProcessPool, ReadyProcess
from kerneljudge_worker.device.processes import ProcessFactory
from kerneljudge_worker.device.referees import KeptReferees, Referee, RefereeKey
from kerneljudge_worker.exceptions import Abandoned

_STARTS_AT_ONCE = 7  # The driver makes one context at a time, and exclusive timing waits for them all.
_MAX_SPARES = 2
_KEPT_MEMORY_SHARE = 1 / 8


@dataclass(frozen=True)
class ProcessPair:
    """The two processes of one evaluation."""

    referee: Referee
    candidate: ReadyProcess


class PairSupply:
    """The starter of a device's referees and candidates. With `start_ahead`, it keeps some in pools."""

    def __init__(
        self,
        processes: ProcessFactory,
        lock: DeviceLock,
        new_budgets: Callable[[], TimeBudgets],
        concurrency: int,
        *,
        start_ahead: bool,
    ) -> None:
        self._lock = lock
        self._new_budgets = new_budgets
        self._starter = futures.ThreadPoolExecutor(_STARTS_AT_ONCE, "start")
        self._ender = futures.ThreadPoolExecutor(_STARTS_AT_ONCE, "end")
        self._endings: set[futures.Future[None]] = set()
        spares = min(concurrency, _MAX_SPARES) if start_ahead else 0
        self._candidates = ProcessPool(
            lambda: self._start(processes.start_candidate, "candidate"), self._starter, spares
        )
        self._new_referees = ProcessPool(
            lambda: self._start(processes.start_referee, "referee"), self._starter, spares
        )
        kept_bytes = int(_KEPT_MEMORY_SHARE * lock.memory_bytes)
        self.referees = KeptReferees(self._end_later, max(concurrency // 2, 1), kept_bytes)
        self._replenish()

    @contextlib.contextmanager
    def open_pair(
        self, device_handle: DeviceHandle, key: RefereeKey, *, reuse: bool
    ) -> Iterator[ProcessPair]:
        """Yield a pair. The caller must not hold the device lock, and does not afterwards."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._replenish)  # Any earlier, and timing would have to wait for the starts.
            stack.callback(device_handle.hold, None)
            with device_handle.budgets.waiting():
                starting = self._candidates.take()
                try:
                    if self.referees.is_busy(key):  # It may be free by the time that the candidate is ready.
                        futures.wait([starting])
                    referee = stack.enter_context(self.referees.using(key, self._take_referee, reuse=reuse))
                except BaseException:
                    self._candidates.put_back(starting)
                    raise
                candidate = stack.enter_context(contextlib.closing(starting.result()))
            stack.callback(device_handle.detach_all)
            yield ProcessPair(referee, candidate)

    @contextlib.contextmanager
    def open_new_referee(self, device_handle: DeviceHandle) -> Iterator[ReadyProcess]:
        """Yield a referee that has served nobody, with the lock held as `shared`, and end it afterwards."""
        with device_handle.budgets.waiting():
            referee = self._take_referee()
        try:
            device_handle.hold("shared")
            device_handle.attach(referee.process)
            yield referee
        finally:
            device_handle.detach_all()
            device_handle.hold(None)
            self._end_later(referee)

    def retire_idle_referees(self) -> None:
        """End all of them, and wait until their memory is free."""
        self.referees.trim(0)
        futures.wait(self._endings.copy())

    def close(self) -> None:
        self.referees.trim(0)
        self._candidates.close()
        self._new_referees.close()
        self._starter.shutdown()
        self._ender.shutdown()

    def _take_referee(self) -> ReadyProcess:
        return self._new_referees.take().result()

    def _replenish(self) -> None:
        self._candidates.replenish()
        self._new_referees.replenish()

    def _start(self, start: Callable[[], ConfinedProcess], name: str) -> ReadyProcess:
        with self._lock.admit(0, self._new_budgets()) as device_handle:
            device_handle.hold("startup")
            return ReadyProcess.of(start(), name)

    def _end_later(self, ready: ReadyProcess) -> None:
        ready.process.pause()
        self._endings.add(ending := self._ender.submit(self._end, ready))
        ending.add_done_callback(self._endings.discard)

    def _end(self, ready: ReadyProcess) -> None:
        with (
            self._lock.admit(0, self._new_budgets()) as device_handle,
            contextlib.closing(ready),
            contextlib.suppress(Abandoned),
        ):
            device_handle.hold("startup")
