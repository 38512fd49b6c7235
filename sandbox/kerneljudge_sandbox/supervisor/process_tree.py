"""Finds a process's descendants again and again, without reading every process of the host each time."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path


class Descendants:
    """An orphan goes to one of its ancestors, so a process that is outside the tree can never come into it.

    Such strangers are remembered by id and by the inode of their folder in /proc, which a new process of the
    same id does not share. One whose line of parents cannot be followed just now is read again next time.
    """

    def __init__(self, root: int, proc: Path = Path("/proc")) -> None:
        self._root = root
        self._proc = proc
        self._strangers: set[tuple[int, int]] = set()

    def find(self) -> list[int]:
        with os.scandir(self._proc) as entries:
            listed = {(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()}
        self._strangers &= listed
        unknown = {pid: inode for pid, inode in listed - self._strangers if pid != self._root}
        children = defaultdict(list)
        for pid in unknown:
            with contextlib.suppress(OSError):
                children[self._parent(pid)].append(pid)
        inside = _take_below([self._root], children)
        outside = _take_below([0, *(pid for pid, _ in self._strangers)], children)
        self._strangers.update((pid, unknown[pid]) for pid in outside)
        return inside

    def _parent(self, pid: int) -> int:
        """The fields follow the process's name, which it chooses and which may hold brackets."""
        fields = (self._proc / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
        if not fields:
            raise ProcessLookupError(pid)
        return int(fields[1])


def _take_below(parents: list[int], children: dict[int, list[int]]) -> list[int]:
    found = []
    while parents:
        below = children.pop(parents.pop(), [])
        found += below
        parents += below
    return found
