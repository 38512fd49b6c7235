"""Building and loading `callbacks.c`, the functions that CUPTI calls, and reading their events."""

import ctypes
import enum
import functools
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerneljudge_sandbox.adapters.startup import UnsupportedHost


class EventKind(enum.IntEnum):
    """What has happened, and so what an event holds."""

    ACTIVITIES = 0
    """The data is a buffer of CUPTI's activity records."""
    CUBIN = 1
    """The data is a cubin that the driver has loaded, other than for one of the large libraries."""
    LOOKUP = 2
    """The data is the name of a kernel that the file in the text has looked up, outside Python's threads."""
    REJECTED_LAUNCH = 3
    """The data is the arguments of a launch that failed, and the text is its kernel's symbol, if known."""


class Event(ctypes.Structure):
    """An entry in the queue."""

    _fields_ = (
        ("kind", ctypes.c_int),
        ("text", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("size_bytes", ctypes.c_size_t),
        ("next", ctypes.c_void_p),
    )

    def data(self) -> bytes:
        return ctypes.string_at(self.address, self.size_bytes)


@functools.cache
def load_callbacks() -> ctypes.CDLL:
    """The compiled functions. The fork server builds them, so that every child inherits them."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/cupti_callbacks.so"
        try:
            subprocess.run(
                ["gcc", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", path], check=True
            )
            library = ctypes.CDLL(path)
        except (OSError, subprocess.CalledProcessError) as error:
            raise UnsupportedHost(
                f"A GPU worker needs gcc, and a temporary folder from which libraries can be loaded: {error}"
            ) from None
    library.take_events.restype = ctypes.c_void_p
    library.file_at.restype = ctypes.c_char_p
    return library


def set_pointer(name: str, value: Any) -> None:
    """Set one of the library's variables. The caller keeps what it points to alive."""
    ctypes.c_void_p.in_dll(load_callbacks(), name).value = ctypes.cast(value, ctypes.c_void_p).value


def take_events() -> Iterator[Event]:
    """Empty the queue, oldest first. Each event is freed when the next one is asked for."""
    library = load_callbacks()
    address = library.take_events()
    while address:
        event = Event.from_address(address)
        address = event.next
        yield event
        library.free_event(ctypes.byref(event))
