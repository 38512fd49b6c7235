"""Measurement of a confined process tree against its limits, by its keeper.

Any process or file may change or vanish while it is being measured.
"""

import contextlib
import os
import stat
from pathlib import Path

import psutil

from kerneljudge_sandbox.supervisor.messages import LaunchRequest
from kerneljudge_sandbox.supervisor.process_tree import ProcessTree

_BYTES_PER_ENTRY = 4096
_BLOCK_BYTES = 512


def exceeded_limit(request: LaunchRequest, process_tree: ProcessTree, printed_bytes: int) -> str | None:
    """A description of a limit that the tree has exceeded, or None."""
    limits = request.policy.limits
    if printed_bytes > limits.output_mb << 20:
        return f"{limits.output_mb} MB of output"
    tree = process_tree.find()
    if len(tree) - ("namespaces" in request.policy.layers) > limits.processes:
        return f"{limits.processes} processes"
    in_memory_bytes, deleted_bytes = _unlinked_bytes(tree)
    if _memory_bytes(tree, in_memory_bytes) > limits.memory_mb << 20:
        return f"{limits.memory_mb} MB of memory"
    if _holds_more_than(request.scratch, (limits.scratch_mb << 20) - deleted_bytes):
        return f"{limits.scratch_mb} MB of scratch files, or made a folder that cannot be read"
    return None


def _memory_bytes(tree: list[int], in_files_bytes: int) -> int:
    """The memory that the processes hold. An in-memory file that is also mapped counts once."""
    private = shared = 0
    for pid in tree:
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(pid).memory_info()
            private, shared = private + memory.rss - memory.shared, shared + memory.shared
    return private + max(shared, in_files_bytes)


def _unlinked_bytes(tree: list[int]) -> tuple[int, int]:
    """The bytes in open files that no folder lists: first those made in memory, then those deleted."""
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
    """Whether the folder's contents exceed the limit. A folder that cannot be read counts as exceeding it."""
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
