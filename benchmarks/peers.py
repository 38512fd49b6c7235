"""Running another evaluator, a peer, on a benchmark's workloads. It runs alone, with empty caches."""

import contextlib
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from workloads import Workload

PEER_HELP = "another evaluator's command, which gets the problem's and the solution's files"

Peer = Callable[[list[str]], object]
"""A function that has another evaluator judge a problem's file and a solution's file."""


def time_peer(peer: Peer, workload: Workload) -> float:
    """Returns the seconds that the peer takes for one evaluation."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "problem.py"), Path(folder, "solution.py")]
        files[0].write_text(workload.problem)
        files[1].write_text(workload.with_unique_names().source)
        started = time.perf_counter()
        peer(list(map(str, files)))
        return time.perf_counter() - started


@contextlib.contextmanager
def open_peer(command: str, warmup: Workload | None) -> Iterator[Peer]:
    """Yields a peer with empty caches. Given `warmup`, it is kept running, and judges that workload first."""
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {"TRITON_CACHE_DIR": caches, "TORCH_EXTENSIONS_DIR": caches}
        if warmup is None:
            yield lambda files: subprocess.run([*shlex.split(command), *files], env=environment, check=True)
            return
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(shlex.split(command), env=environment, text=True, **pipes) as process:

            def ask(files: list[str]) -> None:
                print(*files, file=process.stdin, flush=True)
                if not process.stdout.readline():
                    raise SystemExit("The warm peer has exited.")

            time_peer(ask, warmup)
            yield ask
