"""The device lock. Evaluations overlap as far as the device's memory allows, but take turns to be timed."""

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
- `shared`: for loading and verifying. It overlaps with `shared` and `startup`.
- `timing`: for timing short calls. It overlaps only with `startup`.
- `exclusive`: for all other timing. It overlaps with nothing.
"""

_TURN_ORDER: tuple[LockMode, ...] = ("shared", "timing", "exclusive")
_MAX_SKIPPED_TURNS = 2
_POLL_INTERVAL_S = 0.05
_YIELD_AFTER_S = 2


class DeviceHandle:
    """One evaluation's access to the device lock. Its processes stay frozen while it holds nothing."""

    def __init__(self, lock: "DeviceLock", memory_bytes: int, budgets: TimeBudgets) -> None:
        self.memory_bytes = memory_bytes
        self.held: LockMode = None
        self.was_shared = False
        """Whether another evaluation has been admitted at the same time as this one."""
        self.budgets = budgets
        self.referee: ConfinedProcess | None = None
        """The referee, once it may run an untrusted reference. It is thawed only while we hold the device."""
        self._lock = lock
        self._held_since = time.monotonic()

    @property
    def should_yield(self) -> bool:
        """Whether it has held `shared` for a while, and another evaluation is waiting for the lock."""
        return (
            self.held == "shared"
            and time.monotonic() - self._held_since > _YIELD_AFTER_S
            and self._lock.has_waiters
        )

    def hold(self, mode: LockMode) -> None:
        """Release the mode that is held, and wait for this one. The wait is charged to no budget."""
        if self.referee and mode != self.held:
            self.referee.freeze()
        self._lock.change(self, mode)
        self._held_since = time.monotonic()
        if self.referee and mode not in (None, "startup"):
            self.referee.thaw()

    def yield_to_waiters(self) -> None:
        """Let others have their turn during long work on the CPU. The candidate must be frozen."""
        if self.should_yield:
            self.hold(None)
            self.hold("shared")

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Hold nothing during the block, and then wait for the same mode again."""
        before = self.held
        self.hold(None)
        try:
            yield
        finally:
            self.hold(before)


class DeviceLock:
    """A lock with several modes, and admission by memory.

    The modes take turns, so that none starves. A turn serves all who were waiting for its mode: together if
    that is `shared`, and otherwise one by one.
    """

    def __init__(self, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self._changed = threading.Condition()
        self._arriving: list[DeviceHandle] = []
        self._admitted: list[DeviceHandle] = []
        self._waiting: dict[DeviceHandle, LockMode] = {}
        self._turn: list[DeviceHandle] = []
        """Those whom the current turn has yet to finish serving."""
        self._starting_up: set[DeviceHandle] = set()
        self._turn_mode: LockMode = "exclusive"
        self._skipped_turns = 0
        """How many turns for `exclusive` in a row were skipped because somebody held `startup`."""

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    @contextlib.contextmanager
    def admit(self, memory_bytes: int, budgets: TimeBudgets) -> Iterator[DeviceHandle]:
        """Wait, in order of arrival, until that much memory is free, and reserve it during the block.

        An evaluation that asks for all of the memory runs alone. A handle that asks for none is admitted at
        once, and does not count as sharing the device.
        """
        device_handle = DeviceHandle(self, min(memory_bytes, self.memory_bytes), budgets)
        try:
            if memory_bytes:
                self._wait_for_memory(device_handle)
            yield device_handle
        finally:
            with self._changed:
                for members in (self._arriving, self._admitted):
                    members[:] = (member for member in members if member is not device_handle)
                self.change(device_handle, None)

    def change(self, device_handle: DeviceHandle, mode: LockMode) -> None:
        """Release the handle's mode, and block until it is granted this one."""
        with self._changed:
            if mode is not None and mode == device_handle.held:
                return
            if device_handle in self._turn:
                self._turn.remove(device_handle)
            device_handle.held = None
            self._waiting.pop(device_handle, None)
            self._starting_up.discard(device_handle)
            if mode is not None:
                self._waiting[device_handle] = mode
            self._grant()
            self._wait(device_handle, lambda: device_handle.held == mode)

    def _wait_for_memory(self, device_handle: DeviceHandle) -> None:
        def fits() -> bool:
            taken = sum(other.memory_bytes for other in self._admitted)
            return (
                self._arriving[0] is device_handle and taken + device_handle.memory_bytes <= self.memory_bytes
            )

        with self._changed:
            self._arriving.append(device_handle)
            self._wait(device_handle, fits)
            self._admitted.append(self._arriving.pop(0))
            for present in self._admitted:
                present.was_shared |= len(self._admitted) > 1
            self._changed.notify_all()

    def _grant(self) -> None:
        """Grant the lock to every waiter who may have it.

        Once a turn for `exclusive` is overdue, `startup` is granted to nobody new. The other modes go on
        taking turns until its last holder is done.
        """
        if not self._turn:
            self._begin_turn()
        elif self._turn_mode == "shared" and not (
            self._waiting_for("timing") or self._waiting_for("exclusive")
        ):
            self._turn += self._waiting_for("shared")
        is_overdue = self._waiting_for("exclusive") and self._skipped_turns >= _MAX_SKIPPED_TURNS
        if not (is_overdue or (self._turn and self._turn_mode == "exclusive")):
            self._starting_up.update(self._waiting_for("startup"))
        for device_handle in (
            *self._starting_up,
            *(self._turn if self._turn_mode == "shared" else self._turn[:1]),
        ):
            device_handle.held = self._waiting.pop(device_handle, device_handle.held)
        self._changed.notify_all()

    def _begin_turn(self) -> None:
        """Begin a turn for all who wait for the next mode that can be granted."""
        first = _TURN_ORDER.index(self._turn_mode) + 1
        for mode in (*_TURN_ORDER[first:], *_TURN_ORDER[:first]):
            if not (waiting := self._waiting_for(mode)):
                continue
            if mode == "exclusive":
                self._skipped_turns = self._skipped_turns + 1 if self._starting_up else 0
            if mode != "exclusive" or not self._starting_up:
                self._turn_mode, self._turn = mode, waiting
                return

    def _waiting_for(self, mode: LockMode) -> list[DeviceHandle]:
        return [device_handle for device_handle, wanted in self._waiting.items() if wanted == mode]

    def _wait(self, device_handle: DeviceHandle, is_done: Callable[[], bool]) -> None:
        with device_handle.budgets.waiting():
            while not is_done():
                device_handle.budgets.check()
                self._changed.wait(_POLL_INTERVAL_S)
