"""Locks between the threads and processes of one host. The kernel frees them when their holder dies."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerneljudge_sandbox.ipc.channel import DeadlineCheck

LOOK_EVERY_S = 0.01


def try_lock(path: Path) -> int | None:
    """The descriptor that holds the lock, or None if another does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file), path.stat()):  # Or its last holder has just removed it.
            return file
    os.close(file)
    return None


@contextlib.contextmanager
def holding_one_of(paths: Sequence[Path], check_deadline: DeadlineCheck) -> Iterator[None]:
    while True:
        for path in paths:
            if (file := try_lock(path)) is None:
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
                os.close(file)
            return
        check_deadline()
        time.sleep(LOOK_EVERY_S)
