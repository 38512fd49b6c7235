"""Whether the host's disks and memory let an evaluation run. Each function gives the fault, or None."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kerneljudge.settings import Settings
from kerneljudge_worker.periodic import repeating

_LEAST_INODES = 1000
_LOOK_EVERY_S = 0.05


def scratch_fault(settings: Settings) -> str | None:
    try:
        disk = os.statvfs(settings.scratch_dir or tempfile.gettempdir())
    except OSError:  # A known kernel then fails with the cause.
        return None
    if disk.f_bavail * disk.f_frsize < (least_mb := max(settings.min_free_mb, 1)) << 20:
        return f"The disk of the scratch folders has less than {least_mb} MB free."
    if disk.f_files and disk.f_favail < min(_LEAST_INODES, disk.f_files // 2):  # Some count no inodes.
        return "The disk of the scratch folders has too few free inodes."
    return None


def cache_fault(settings: Settings) -> str | None:
    """Its locks also share out the turns to compile."""
    folder = settings.cache_dir
    try:
        for part in (folder, folder / "locks"):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=part).close()
    except OSError as error:
        return f"Cannot keep caches in {folder}: {error.strerror}. KERNELJUDGE_CACHE_DIR chooses the folder."
    return None


@contextlib.contextmanager
def noting_shortages(settings: Settings) -> Iterator[set[str]]:
    """The faults that are seen while the block runs. A disk that a build fills has room again afterwards."""
    seen, kills = set[str](), _kills_for_memory()

    def look() -> None:
        seen.update(filter(None, [scratch_fault(settings)]))

    look()
    with repeating(look, _LOOK_EVERY_S):
        yield seen
    if _kills_for_memory() != kills:
        seen.add("The host ran out of memory, and killed a process.")


def _kills_for_memory() -> list[str]:
    with contextlib.suppress(OSError):  # gVisor has no such file.
        return re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return []
