"""The device lock. Evaluations run side by side, and all the others are paused while one is timed."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.budgets import TimeBudgets

LockMode = Literal["startup", "shared", "timing", "exclusive"] | None
"""A way to hold the device, or None for not holding it.

- `startup`: for starting and ending processes. It overlaps with every mode but `exclusive`.
- `shared`: for loading and verifying. It never waits, and nobody waits for it.
- `timing`: for timing short calls. It has one holder, and pauses the processes of all who hold `shared`.
- `exclusive`: like `timing`, for all other calls. It also keeps out `startup`.
"""

_TURN_MODES = ("timing", "exclusive")
_BUSY_SHARE = 0.9
_POLL_INTERVAL_S = 0.05
_MAX_UNTIMED_STEP_S = 0.5


class DeviceHandle:
    """One evaluation's access to the device lock, which pauses and thaws its processes."""

    def __init__(self, lock: "DeviceLock", memory_bytes: int, budgets: TimeBudgets) -> None:
        self.memory_bytes = memory_bytes
        self.held: LockMode = None
        self.budgets = budgets
        self.processes: list[ConfinedProcess] = []
        """The processes that run whenever it `may_run`."""
        self.may_run = False
        self.uses_gpu = False
        """Whether its current step is one that needs the GPU, as far as is known."""
        self.is_in_long_call = self.has_made_long_call = False
        self.changed = threading.Condition(lock.mutex)
        self._lock = lock

    @property
    def was_shared(self) -> bool:
        """Whether another evaluation has been admitted at the same time as this one."""
        return self.budgets.is_shared

    @property
    def has_turn(self) -> bool:
        """Whether all other evaluations are paused for it."""
        return self.held in _TURN_MODES

    @property
    def others_are_working(self) -> bool:
        """Whether another evaluation is at a step or is ending, so that work on the GPU may be its."""
        return self._lock.count_sharing() > (self.held == "shared") or self._lock.has_startups

    @property
    def is_gpu_busy(self) -> bool:
        return self._lock.gpu_busy_share > _BUSY_SHARE

    @property
    def is_held_up(self) -> bool:
        """Whether a turn would have to wait for somebody's long call."""
        return self._lock.has_long_call

    def count_gpu_users(self) -> int:
        return self._lock.count_gpu_users()

    def set_long_call(self, is_in_long_call: bool) -> None:
        """Say whether its candidate is keeping the GPU busy. Meanwhile a turn would be of no use."""
        if is_in_long_call != self.is_in_long_call:
            with self.changed:
                self.is_in_long_call, self.has_made_long_call = is_in_long_call, True
                self._lock.grant()

    def hold(self, mode: LockMode) -> None:
        """Release the mode that is held, and wait for this one. The wait is charged to no budget."""
        self._lock.change(self, mode)

    def end_turn_after(self, step_s: float) -> None:
        """Give up a turn if a step that is not timed has been running for too long to keep others waiting."""
        if step_s > _MAX_UNTIMED_STEP_S and self.has_turn:
            self.hold("shared")

    def postpone_turns(self, seconds: float) -> None:
        """Give up the turn, and let nobody be timed for a while, so that all can go on with other work."""
        self._lock.next_turn_at = time.monotonic() + seconds
        self.hold("shared")

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Hold nothing during the block, and `shared` afterwards."""
        self.hold(None)
        try:
            yield
        finally:
            self.hold("shared")

    def attach(self, process: ConfinedProcess) -> None:
        """Let the process run whenever this evaluation may. Hold `shared` or a turn."""
        with self.changed:
            if self.has_made_long_call and self.held == "shared":  # Or several could starve all timing.
                self.wait(lambda: not self._lock.is_turn_wanted)
            self.wait(lambda: self.may_run)
            self.processes.append(process)
            process.thaw()

    def detach(self, process: ConfinedProcess) -> None:
        """Freeze an attached process, until it is attached again."""
        with self.changed:
            try:
                self.wait(lambda: self.may_run or self.held != "shared")  # It cannot be frozen while paused.
            finally:
                self.processes.remove(process)
        process.freeze()

    def detach_all(self) -> None:
        """Leave the attached processes as they are from now on, because they are about to end."""
        with self.changed:
            self.processes.clear()

    def wait(self, is_done: Callable[[], bool]) -> None:
        """Wait for a change of the lock's state. The caller holds `changed`."""
        if not is_done():
            with self.budgets.waiting():
                while not is_done():
                    self.budgets.check()
                    self.changed.wait(_POLL_INTERVAL_S)


class DeviceLock:
    """A lock with several modes, and admission by memory.

    Turns go in order of arrival, and always before shared work. That starves nobody: an evaluation asks for
    only so many turns, and the next one needs shared time first, which all holders get alike.
    """

    def __init__(self, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self.mutex = threading.RLock()
        self.next_turn_at = 0.0
        self.gpu_busy_share = 0.0
        """The GPU's recent utilisation, which the lock's owner keeps up to date."""
        self._arrived: list[DeviceHandle] = []
        self._admitted: list[DeviceHandle] = []
        self._holders: list[DeviceHandle] = []
        self._waiting: dict[DeviceHandle, LockMode] = {}

    @property
    def has_long_call(self) -> bool:
        with self.mutex:
            return any(holder.is_in_long_call for holder in self._holders)

    @property
    def has_startups(self) -> bool:
        with self.mutex:
            return "startup" in {*self._waiting.values(), *(holder.held for holder in self._holders)}

    @property
    def is_turn_wanted(self) -> bool:
        return any(mode in _TURN_MODES for mode in self._waiting.values())

    def count_gpu_users(self) -> int:
        """Return how many evaluations are at a step that needs the GPU."""
        with self.mutex:
            return sum(holder.uses_gpu for holder in self._holders)

    def count_sharing(self) -> int:
        """Return how many evaluations hold `shared`."""
        with self.mutex:
            return sum(holder.held == "shared" for holder in self._holders)

    @contextlib.contextmanager
    def admit(self, memory_bytes: int, budgets: TimeBudgets) -> Iterator[DeviceHandle]:
        """Wait until that much memory is free, and reserve it during the block.

        One that waits may be passed only while those that arrived before it keep it out. So it does not hold
        up the queue while it waits for a slow neighbour, and it is not starved.

        An evaluation that asks for all of the memory runs alone. A handle that asks for none is admitted at
        once, and does not count as sharing the device.
        """
        device_handle = DeviceHandle(self, min(memory_bytes, self.memory_bytes), budgets)
        try:
            if memory_bytes:
                self._wait_for_memory(device_handle)
            yield device_handle
        finally:
            with self.mutex:
                for members in (self._arrived, self._admitted):
                    members[:] = (member for member in members if member is not device_handle)
                self.change(device_handle, None)
                self._wake_arrivals()

    def change(self, device_handle: DeviceHandle, mode: LockMode) -> None:
        """Release the handle's mode, and block until it is granted this one."""

        def is_granted() -> bool:
            if device_handle.held != mode:
                self.grant()  # A postponement may have ended.
            return device_handle.held == mode

        with self.mutex:
            if mode is not None and mode == device_handle.held:
                return
            if device_handle.held is not None:
                self._holders.remove(device_handle)
            device_handle.held = None
            self._waiting.pop(device_handle, None)
            if mode is not None:
                self._waiting[device_handle] = mode
            self.grant(device_handle)
            device_handle.wait(is_granted)

    def _wait_for_memory(self, device_handle: DeviceHandle) -> None:
        with self.mutex:
            self._arrived.append(device_handle)
            device_handle.wait(lambda: self._can_admit(device_handle))
            self._admitted.append(device_handle)
            for present in self._admitted if len(self._admitted) > 1 else ():
                present.budgets.is_shared = True
            self._wake_arrivals()

    def _can_admit(self, device_handle: DeviceHandle) -> bool:
        free_bytes = self.memory_bytes
        for earlier in self._arrived[: self._arrived.index(device_handle)]:
            if earlier in self._admitted:
                free_bytes -= earlier.memory_bytes
            elif earlier.memory_bytes <= free_bytes:  # It waits only for those that have passed it.
                return False
        taken_bytes = sum(other.memory_bytes for other in self._admitted)
        return taken_bytes + device_handle.memory_bytes <= self.memory_bytes

    def _wake_arrivals(self) -> None:
        for arrival in self._arrived:
            if arrival not in self._admitted:
                arrival.changed.notify()

    def grant(self, *changed: DeviceHandle) -> None:
        """Grant the lock to every waiter who may have it, and pause or thaw processes to match."""
        for waiter, mode in list(self._waiting.items()):
            if self._can_grant(mode):
                waiter.held = self._waiting.pop(waiter)
                self._holders.append(waiter)
                waiter.changed.notify()
        is_turn = any(holder.has_turn for holder in self._holders)
        for device_handle in (*changed, *self._holders):
            held = device_handle.held
            device_handle.budgets.phase_timer.set_paused(is_turn and held == "shared")
            may_run = device_handle.has_turn or (held == "shared" and not is_turn)
            _set_may_run(device_handle, may_run)

    def _can_grant(self, mode: LockMode) -> bool:
        held = {holder.held for holder in self._holders}
        is_postponed = time.monotonic() < self.next_turn_at or self.has_long_call
        if mode == "startup":  # Or a stream of them could keep an exclusive turn waiting for ever.
            return "exclusive" not in held and (is_postponed or "exclusive" not in self._waiting.values())
        if mode == "shared":
            return True
        is_blocked = is_postponed or (mode == "exclusive" and "startup" in held)
        return held.isdisjoint(_TURN_MODES) and not is_blocked


def _set_may_run(device_handle: DeviceHandle, may_run: bool) -> None:
    if may_run != device_handle.may_run:
        device_handle.may_run = may_run
        for process in device_handle.processes:
            process.thaw() if may_run else process.pause()
        device_handle.changed.notify()
