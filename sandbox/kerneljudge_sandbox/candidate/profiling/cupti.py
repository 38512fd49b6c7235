"""A binding to CUPTI, which records what runs on the GPU, and calls us when the driver is called.

It is used directly because `torch.profiler` takes seconds to start.
"""

import contextlib
import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from kerneljudge_sandbox.candidate.profiling.callbacks import Event, EventKind, load_callbacks, take_events

DRIVER_API, RUNTIME_API = 1, 2
_KERNEL = 10
_TRANSFERS = {1: "memcpy", 2: "memset"}
_FORCED = 1
_BUFFERS_ARE_ZEROED = 5
_RESOURCE, _MODULE_LOADED = 3, 6
# Every version of the record structs has the kind, the start, the end and a kernel's name at these offsets.
_HEAD = struct.Struct("I12xQQ")
_NAME_OFFSET = 104
_SHAPE = struct.Struct("6xH44x6I2I")  # Registers, the grid, the block, static and dynamic shared memory.

_Size = ctypes.c_size_t


class LaunchShape(NamedTuple):
    """The sizes in the record of a kernel's launch."""

    registers: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


class Activity(NamedTuple):
    """One kernel, copy or fill that ran on the GPU."""

    start_ns: int
    time_us: float
    name: bytes | str
    """A kernel's symbol as bytes, or a kind of transfer as text."""
    shape: LaunchShape | None = None


class Cupti:
    """The CUPTI library, and the listeners to the events that its callbacks queue."""

    def __init__(self) -> None:
        # torch has loaded it already, so the name is enough.
        self._library = ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")
        self._callbacks = load_callbacks()
        self._seen: list[Activity] = []
        self._subscriber = ctypes.c_void_p()
        self.listeners: dict[int, Callable[[Event], None]] = {EventKind.ACTIVITIES: self._read}
        """The function that gets each kind of event."""
        # Otherwise CUPTI writes zeros to each buffer, and touching its pages takes longer than a small call.
        setting = (ctypes.byref(_Size(1)), ctypes.byref(ctypes.c_uint8(1)))
        self._library.cuptiActivitySetAttribute(_BUFFERS_ARE_ZEROED, *setting)

    def enable(self, domain: int, number: int, handler: str) -> None:
        """From now on, have CUPTI call that function of `callbacks.c` for the callback with that number."""
        if not self._subscriber:  # A process can have only one.
            self._call("cuptiSubscribe", ctypes.byref(self._subscriber), self._callbacks.on_callback, None)
        self._callbacks.set_handler(domain, number, self._callbacks[handler])
        self._call("cuptiEnableCallback", 1, self._subscriber, domain, number)

    def disable(self, domain: int, number: int) -> None:
        self._call("cuptiEnableCallback", 0, self._subscriber, domain, number)

    def listen_for_cubins(self, handle: Callable[[bytes], None]) -> None:
        """From now on, give `handle` the cubins that the driver loads, but for the large libraries'."""
        self.listeners[EventKind.CUBIN] = lambda event: handle(event.data())
        self.enable(_RESOURCE, _MODULE_LOADED, "on_module_load")

    def deliver_events(self) -> None:
        """Give the queued events to their listeners."""
        for event in take_events():
            self.listeners[event.kind](event)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Activity]]:
        """Record the GPU's activity.

        On leaving, all events are delivered, and the list is filled with the work that has finished by then.
        """
        self._seen = []
        callbacks = self._callbacks
        self._call("cuptiActivityRegisterCallbacks", callbacks.provide_buffer, callbacks.on_completed_buffer)
        for kind in (_KERNEL, *_TRANSFERS):
            self._call("cuptiActivityEnable", kind)
        yield self._seen
        for kind in (_KERNEL, *_TRANSFERS):
            self._call("cuptiActivityDisable", kind)
        self._call("cuptiActivityFlushAll", _FORCED)
        self.deliver_events()

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")

    def _read(self, buffer: Event) -> None:
        record = ctypes.c_void_p()
        arguments = (ctypes.c_void_p(buffer.address), _Size(buffer.size_bytes), ctypes.byref(record))
        while self._library.cuptiActivityGetNextRecord(*arguments) == 0 and record.value:
            if activity := _activity_at(record.value):
                self._seen.append(activity)


def _activity_at(record: int) -> Activity | None:
    kind, start_ns, end_ns = _HEAD.unpack(ctypes.string_at(record, _HEAD.size))
    name = (
        ctypes.c_char_p.from_address(record + _NAME_OFFSET).value if kind == _KERNEL else _TRANSFERS.get(kind)
    )
    if name is None:
        return None
    return Activity(
        start_ns, max(end_ns - start_ns, 0) / 1000, name, _shape_at(record) if kind == _KERNEL else None
    )


def _shape_at(record: int) -> LaunchShape:
    registers, x, y, z, *block, static, dynamic = _SHAPE.unpack(ctypes.string_at(record, _SHAPE.size))
    return LaunchShape(registers, (x, y, z), tuple(block), static + dynamic)
