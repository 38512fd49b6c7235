"""Killing an evaluation's processes from outside, as a host that is short of memory does."""

import contextlib
import threading

import psutil

from tests.support.preloading import descendants


def descendants_named(name):
    """Return the processes of that name among this one's descendants."""
    found = []
    for process in descendants(psutil.Process()):
        with contextlib.suppress(psutil.Error):
            if process.name() == name:
                found.append(process)
    return found


def descendant(name):
    """Return one such process, or None."""
    return next(iter(descendants_named(name)), None)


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
