"""What a keeper's process tree is using, against its limits. Trusts nothing to stay as it was just seen."""

import contextlib
import os
import stat
from pathlib import Path

import psutil

from kerneljudge_sandbox.confinement.policy import Launch
from kerneljudge_sandbox.supervisor.process_tree import Descendants

_BYTES_PER_ENTRY = 4096
_BLOCK_BYTES = 512


def exceeded_limit(launch: Launch, descendants: Descendants, printed_bytes: int) -> str | None:
    limits = launch.policy.limits
    if printed_bytes > limits.output_mb << 20:
        return f"{limits.output_mb} MB of output"
    tree = descendants.find()
    if len(tree) - ("namespaces" in launch.policy.layers) > limits.processes:
        return f"{limits.processes} processes"
    in_memory_bytes, deleted_bytes = _nameless_bytes(tree)
    if _memory_bytes(tree, in_memory_bytes) > limits.memory_mb << 20:
        return f"{limits.memory_mb} MB of memory"
    if _holds_more_than(launch.scratch, (limits.scratch_mb << 20) - deleted_bytes):
        return f"{limits.scratch_mb} MB of scratch files, or made a folder that cannot be read"
    return None


def _memory_bytes(tree: list[int], in_files_bytes: int) -> int:
    """A file in memory that is mapped too counts once."""
    private = shared = 0
    for pid in tree:
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(pid).memory_info()
            private, shared = private + memory.rss - memory.shared, shared + memory.shared
    return private + max(shared, in_files_bytes)


def _nameless_bytes(tree: list[int]) -> tuple[int, int]:
    """Held in open files that no folder lists: those made in memory, and those deleted."""
    in_memory: dict[int, int] = {}
    deleted: dict[int, int] = {}
    for pid in tree:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as files:
            for file in files:
                with contextlib.suppress(OSError):
                    found = file.stat()
                    if stat.S_ISREG(found.st_mode) and found.st_nlink == 0:
                        kind = in_memory if os.readlink(file).startswith("/memfd:") else deleted
                        kind[found.st_ino] = found.st_blocks * _BLOCK_BYTES
    return sum(in_memory.values()), sum(deleted.values())


def _holds_more_than(folder: Path, limit_bytes: int) -> bool:
    """A folder that cannot be read could hold anything."""
    total, pending = 0, [str(folder)]
    while pending and total <= limit_bytes:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        blocks = entry.stat(follow_symlinks=False).st_blocks
                        total += max(blocks * _BLOCK_BYTES, _BYTES_PER_ENTRY)
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
    return total > limit_bytes
