"""Killing an evaluation's processes from outside, as a host that is short of memory does."""

import contextlib
import threading

import psutil

from tests.support.preloading import descendants


def descendant(name):
    """Return a process of that name among this one's descendants, or None."""
    for process in descendants(psutil.Process()):
        with contextlib.suppress(psutil.Error):
            if process.name() == name:
                return process
    return None


@contextlib.contextmanager
def killing(find, times):
    """Kill each process that `find` returns, up to `times` of them. Yields the set of their ids."""
    killed, done = set(), threading.Event()

    def keep_killing():
        while len(killed) < times and not done.wait(0.02):
            with contextlib.suppress(psutil.Error, AttributeError):  # It ended while it was looked for.
                if process := find():
                    process.kill()
                    killed.add(process.pid)

    killer = threading.Thread(target=keep_killing)
    killer.start()
    try:
        yield killed
    finally:
        done.set()
        killer.join()
