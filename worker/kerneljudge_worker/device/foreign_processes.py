"""Detection of foreign processes on the GPU: those that are not this worker's.

In a container the driver gives the host's process ids, or lists only some processes. So ids are not compared:
the GPU's processes are counted against ours, and its load is read while we have given it none.
"""

import contextlib
import os
from pathlib import Path

import psutil

from kerneljudge_worker.device.nvml import Gpu

POLLS_TO_CONFIRM = 3
"""How many polls in a row must see one, since a process that is ending stays on the GPU for a moment."""
_BUSY_UTILISATION = 0.1


class ForeignProcesses:
    """A detector of foreign processes on one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._sightings = 0

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the last poll saw one, but too few polls have done so to be sure."""
        return 0 < self._sightings < POLLS_TO_CONFIRM

    def poll(self, *, is_idle: bool) -> str | None:
        """Return a message if a foreign process is confirmed.

        `is_idle` says that no load on the GPU is ours.
        """
        use = self._gpu.use()
        is_busy = is_idle and (use.utilisation or 0) > _BUSY_UTILISATION
        self._sightings = self._sightings + 1 if is_busy or not _are_ours(use.processes) else 0
        return "Another process is using the GPU." if self._sightings >= POLLS_TO_CONFIRM else None


def _are_ours(count: int) -> bool:
    """Return whether at least that many of our descendants have the GPU open."""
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
