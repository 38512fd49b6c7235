"""File locks between the threads and processes of one host. The kernel frees one when its holder dies.

The `filelock` library does not fit. It leaves each lock's file behind, and there is a lock for every cache
key. It also unlocks on release, which would take the support library's lock from the child that inherits it.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerneljudge_sandbox.ipc.channel import DeadlineCheck

POLL_INTERVAL_S = 0.01


def try_lock(path: Path) -> int | None:
    """Take the lock and return the descriptor that holds it, or return None if it is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file), path.stat()):  # Its last holder may have just removed it.
            return file
    os.close(file)
    return None


@contextlib.contextmanager
def lock_any(paths: Sequence[Path], check_deadline: DeadlineCheck) -> Iterator[None]:
    """Wait for any one of the locks and hold it during the block. Its file is removed afterwards."""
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
        time.sleep(POLL_INTERVAL_S)
