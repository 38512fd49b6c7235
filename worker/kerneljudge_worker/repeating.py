"""Doing something at intervals while a block of code runs."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def repeating(action: Callable[[], None], every_s: float) -> Iterator[None]:
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(every_s):
            action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
