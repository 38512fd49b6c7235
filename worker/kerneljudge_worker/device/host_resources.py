"""Checks that the host's disks and memory let an evaluation run."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kerneljudge.settings import Settings
from kerneljudge_worker.periodic import run_periodically

_LEAST_INODES = 1000
_POLL_INTERVAL_S = 0.05


def scratch_fault(settings: Settings) -> str | None:
    """Return what is wrong with the disk of the scratch folders, or None."""
    try:
        disk = os.statvfs(settings.scratch_dir or tempfile.gettempdir())
    except OSError:  # A known kernel then fails with the cause.
        return None
    if disk.f_bavail * disk.f_frsize < (least_mb := max(settings.min_free_mb, 1)) << 20:
        return f"The disk of the scratch folders has less than {least_mb} MB free."
    if disk.f_files and disk.f_favail < min(_LEAST_INODES, disk.f_files // 2):  # 0 if it counts none.
        return "The disk of the scratch folders has too few free inodes."
    return None


def cache_fault(settings: Settings) -> str | None:
    """Return why the cache folder cannot be written to, or None. It also holds the build slots' locks."""
    folder = settings.cache_dir
    try:
        for part in (folder, folder / "locks"):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=part).close()
    except OSError as error:
        return f"Cannot keep caches in {folder}: {error.strerror}. KERNELJUDGE_CACHE_DIR chooses the folder."
    return None


@contextlib.contextmanager
def recording_shortages(settings: Settings) -> Iterator[set[str]]:
    """Yield a set that collects the shortages of disk and memory seen during the block.

    Looking afterwards would not do: a disk that a build fills has room again once the build is gone.
    """
    seen, kills = set[str](), _oom_kill_counts()

    def poll() -> None:
        seen.update(filter(None, [scratch_fault(settings)]))

    poll()
    with run_periodically(poll, _POLL_INTERVAL_S):
        yield seen
    if _oom_kill_counts() != kills:
        seen.add("The host ran out of memory, and killed a process.")


def _oom_kill_counts() -> list[str]:
    with contextlib.suppress(OSError):  # gVisor has no such file.
        return re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    return []
