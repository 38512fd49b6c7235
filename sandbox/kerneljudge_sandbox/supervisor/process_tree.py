"""Listing a process's descendants repeatedly, without reading every process of the host each time."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path


class ProcessTree:
    """The descendants of one process.

    An orphan is adopted by one of its ancestors, so a process outside the tree can never enter it. Such
    processes are remembered by id and by the inode of their folder in /proc, which a new process of the same
    id does not share. One whose ancestors cannot be followed at the moment is read again next time.
    """

    def __init__(self, root: int, proc: Path = Path("/proc")) -> None:
        self._root = root
        self._proc = proc
        self._outside: set[tuple[int, int]] = set()

    def find(self) -> list[int]:
        """The ids of the current descendants."""
        with os.scandir(self._proc) as entries:
            listed = {(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()}
        self._outside &= listed
        unknown = {pid: inode for pid, inode in listed - self._outside if pid != self._root}
        children = defaultdict(list)
        for pid in unknown:
            with contextlib.suppress(OSError):
                children[self._parent(pid)].append(pid)
        inside = _pop_descendants([self._root], children)
        outside = _pop_descendants([0, *(pid for pid, _ in self._outside)], children)
        self._outside.update((pid, unknown[pid]) for pid in outside)
        return inside

    def _parent(self, pid: int) -> int:
        """The id of a process's parent.

        The field comes after the process's name, which it chooses and which may hold brackets.
        """
        fields = (self._proc / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
        if not fields:
            raise ProcessLookupError(pid)
        return int(fields[1])


def _pop_descendants(parents: list[int], children: dict[int, list[int]]) -> list[int]:
    """Remove all descendants of `parents` from `children`, and return them."""
    found = []
    while parents:
        below = children.pop(parents.pop(), [])
        found += below
        parents += below
    return found
