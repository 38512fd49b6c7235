"""A background thread that repeats an action while a block of code runs."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def run_periodically(action: Callable[[], None], every_s: float) -> Iterator[None]:
    """Call `action` every `every_s` seconds during the block. An exception is logged, and the calls go on."""
    finished = threading.Event()

    def repeat() -> None:
        logged = None
        while not finished.wait(every_s):
            try:
                action()
                logged = None
            except Exception as error:  # noqa: BLE001 - the thread's boundary
                if repr(error) != logged:
                    _log.exception("A periodic step failed, and will be tried again.")
                logged = repr(error)

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
