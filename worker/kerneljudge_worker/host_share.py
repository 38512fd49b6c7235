"""The cores and the memory that workers may use: those of their container, shared among the cards."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class HostShare:
    """An amount of the host's cores and memory."""

    cores: int
    memory_bytes: int


def host_share(cards: int = 1, cards_in_host: int = 1, root: Path = Path("/")) -> HostShare:
    """Return one worker's share, where `cards` of the host's GPUs have a worker in this container."""
    cores = min([len(os.sched_getaffinity(0)), *_cpu_quotas(root)]) / cards
    total_bytes = psutil.virtual_memory().total
    limits = _settings(root, "memory", "memory.max", "memory.limit_in_bytes")
    memory_bytes = min([total_bytes, *(int(limit) for limit in limits if limit.isdigit())]) // cards
    return HostShare(
        cores=max(1, math.floor(min(cores, (os.cpu_count() or cores) / cards_in_host))),
        memory_bytes=min(memory_bytes, total_bytes // cards_in_host),
    )


def _cpu_quotas(root: Path) -> Iterator[float]:
    """Yield each limit on this process's CPU time, in cores."""
    old = zip(*(_settings(root, "cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period")), strict=False)
    for quota_us, period_us in [*map(str.split, _settings(root, "cpu", "cpu.max")), *old]:
        if quota_us.isdigit():  # No limit is "max" or -1.
            yield int(quota_us) / int(period_us)


def _settings(root: Path, controller: str, *names: str) -> Iterator[str]:
    """Yield the text of those files in this process's cgroup and each above it, of version 1 or 2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            folders = (root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents))
            files = (folder / name for folder in folders for name in names)
            yield from (file.read_text().strip() for file in files if file.exists())
