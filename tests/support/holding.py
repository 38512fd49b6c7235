"""Keeps a submission running while a test acts on it. On a busy host, a fixed sleep would end too soon."""

import contextlib
import tempfile
from pathlib import Path

from tests.support.harness import eventually
from tests.support.killing import descendants_named


class Hold:
    """`code` gives its process the `name`, and then waits for as long as the file exists."""

    def __init__(self, file):
        self.name = file.name
        self.code = (
            f"ctypes.CDLL(None).prctl(15, b{self.name!r})\n"
            f"while os.path.exists({str(file)!r}): time.sleep(0.01)\n"
        )

    def await_processes(self, count=1):
        """Wait until that many processes have reached the code, and return them."""
        return eventually(lambda: len(found := descendants_named(self.name)) == count and found)


@contextlib.contextmanager
def holding():
    """Yield a hold. Its code waits until the block ends, and does not wait if it runs later."""
    with tempfile.NamedTemporaryFile(prefix="held-") as file:  # A process's name has up to 15 characters.
        yield Hold(Path(file.name))
