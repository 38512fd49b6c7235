"""Who may use the device. Evaluations overlap, as far as its memory allows, but timing has it alone."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess
from kerneljudge_worker.budgets import TimeBudgets

Hold = Literal["turnover", "shared", "timing", "sole"] | None
"""`turnover` is for starting and ending processes, and gives way only to `sole`. `timing` allows no other."""

_TURNS: tuple[Hold, ...] = ("shared", "timing", "sole")
_PATIENCE_TURNS = 2
_SLICE_S = 0.05
_STAY_S = 2


class DeviceHandle:
    """One evaluation's processes. They stay frozen while it holds nothing."""

    def __init__(self, lease: "DeviceLock", memory_bytes: int, clock: TimeBudgets) -> None:
        self.memory_bytes = memory_bytes
        self.held: Hold = None
        self.had_company = False
        self.clock = clock
        self.referee: ConfinedProcess | None = None
        """It may run a stranger's reference, so it is awake only while its evaluation has the device."""
        self._lease = lease
        self._since = time.monotonic()

    @property
    def has_overstayed(self) -> bool:
        """Whether it has shared the device for a while, and somebody waits to have it alone."""
        return self.held == "shared" and time.monotonic() - self._since > _STAY_S and self._lease.is_awaited

    def hold(self, hold: Hold) -> None:
        """Lets go of what it holds, and waits for this. The wait is on nobody's clock."""
        if self.referee and hold != self.held:
            self.referee.freeze()
        self._lease.change(self, hold)
        self._since = time.monotonic()
        if self.referee and hold not in (None, "turnover"):
            self.referee.thaw()

    def give_way(self) -> None:
        """For a pause in long work on the CPU. Its candidate must be frozen."""
        if self.has_overstayed:
            self.hold(None)
            self.hold("shared")

    @contextlib.contextmanager
    def letting_go(self) -> Iterator[None]:
        before = self.held
        self.hold(None)
        try:
            yield
        finally:
            self.hold(before)


class DeviceLock:
    """The kinds of hold take turns, so that none starves and sharers run side by side."""

    def __init__(self, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self._changed = threading.Condition()
        self._arriving: list[DeviceHandle] = []
        self._tenants: list[DeviceHandle] = []
        self._waiting: dict[DeviceHandle, Hold] = {}
        self._turn: list[DeviceHandle] = []
        self._turning_over: set[DeviceHandle] = set()
        self._kind: Hold = "sole"
        self._passed_over = 0

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiting)

    @contextlib.contextmanager
    def admit(self, memory_bytes: int, clock: TimeBudgets) -> Iterator[DeviceHandle]:
        """In order of arrival. Whoever asks for all of the memory has no company, and for none is none."""
        device_handle = DeviceHandle(self, min(memory_bytes, self.memory_bytes), clock)
        try:
            if memory_bytes:
                self._enter(device_handle)
            yield device_handle
        finally:
            with self._changed:
                for members in (self._arriving, self._tenants):
                    members[:] = (member for member in members if member is not device_handle)
                self.change(device_handle, None)

    def change(self, device_handle: DeviceHandle, hold: Hold) -> None:
        with self._changed:
            if hold is not None and hold == device_handle.held:
                return
            if device_handle in self._turn:
                self._turn.remove(device_handle)
            device_handle.held = None
            self._waiting.pop(device_handle, None)
            self._turning_over.discard(device_handle)
            if hold is not None:
                self._waiting[device_handle] = hold
            self._grant()
            self._wait(device_handle, lambda: device_handle.held == hold)

    def _enter(self, device_handle: DeviceHandle) -> None:
        def fits() -> bool:
            taken = sum(other.memory_bytes for other in self._tenants)
            return (
                self._arriving[0] is device_handle and taken + device_handle.memory_bytes <= self.memory_bytes
            )

        with self._changed:
            self._arriving.append(device_handle)
            self._wait(device_handle, fits)
            self._tenants.append(self._arriving.pop(0))
            for present in self._tenants:
                present.had_company |= len(self._tenants) > 1
            self._changed.notify_all()

    def _grant(self) -> None:
        """An overdue turn for `sole` stops the turnover. Other turns go on until that has died down."""
        if not self._turn:
            self._begin_turn()
        elif self._kind == "shared" and not (self._waiting_for("timing") or self._waiting_for("sole")):
            self._turn += self._waiting_for("shared")
        is_overdue = self._waiting_for("sole") and self._passed_over >= _PATIENCE_TURNS
        if not (is_overdue or (self._turn and self._kind == "sole")):
            self._turning_over.update(self._waiting_for("turnover"))
        for device_handle in (
            *self._turning_over,
            *(self._turn if self._kind == "shared" else self._turn[:1]),
        ):
            device_handle.held = self._waiting.pop(device_handle, device_handle.held)
        self._changed.notify_all()

    def _begin_turn(self) -> None:
        """For all who wait for the next kind of hold that can be had."""
        first = _TURNS.index(self._kind) + 1
        for kind in (*_TURNS[first:], *_TURNS[:first]):
            if not (waiting := self._waiting_for(kind)):
                continue
            if kind == "sole":
                self._passed_over = self._passed_over + 1 if self._turning_over else 0
            if kind != "sole" or not self._turning_over:
                self._kind, self._turn = kind, waiting
                return

    def _waiting_for(self, kind: Hold) -> list[DeviceHandle]:
        return [device_handle for device_handle, hold in self._waiting.items() if hold == kind]

    def _wait(self, device_handle: DeviceHandle, is_over: Callable[[], bool]) -> None:
        with device_handle.clock.waiting():
            while not is_over():
                device_handle.clock.check()
                self._changed.wait(_SLICE_S)
