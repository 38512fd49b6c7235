"""Whether anybody else uses the GPU.

In a container the driver gives the host's process ids, or lists only some processes. So ids are not compared:
the card's processes are counted against ours, and its load is read while we have given it none.
"""

import contextlib
import os
from pathlib import Path

import psutil

from kerneljudge_worker.device.nvml import Gpu

LOOKS = 3
"""In a row, since a process that is ending stays on the card for a moment."""
_BUSY = 0.1


class ForeignProcesses:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._sightings = 0

    @property
    def is_in_doubt(self) -> bool:
        return 0 < self._sightings < LOOKS

    def look(self, *, is_idle: bool) -> str | None:
        use = self._gpu.use()
        is_busy = is_idle and (use.utilisation or 0) > _BUSY
        self._sightings = self._sightings + 1 if is_busy or not _are_ours(use.processes) else 0
        return "Another process is using the GPU." if self._sightings >= LOOKS else None


def _are_ours(count: int) -> bool:
    """Whether that many of our descendants have the card open."""
    for child in reversed(psutil.Process().children(recursive=True)) if count else ():
        if (count := count - _has_card_open(child.pid)) == 0:
            break
    return count == 0


def _has_card_open(pid: int) -> bool:
    try:
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(file).startswith("/dev/nvidia"):
                    return True
    except OSError:  # It hides its files, or is just ending.
        return True
    return False
