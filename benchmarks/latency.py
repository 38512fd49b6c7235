"""The time from submission to verdict on an idle service, and its ratio to another evaluator's.

    python benchmarks/latency.py [FOLDER] [--peer COMMAND] [--warm-peer COMMAND]

--peer is run once for each evaluation, with the problem's and the solution's files as its last arguments.
--warm-peer is kept running. It gets a line with both files for each evaluation, and answers with a line.
--side-by-side runs the peers on all works at once, after ours, which takes cores and memory for them all.
"""

import argparse
import contextlib
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from kerneljudge import Result
from running_service import Service, running_service
from workloads import FOLDER_HELP, Work, own_works, works_in

Peer = Callable[[list[str]], object]

_REST_S = 1.5  # An idle worker has its next processes started.


def time_ours(service: Service, work: Work, repeats: int) -> tuple[float, Result]:
    """The median run."""
    runs = []
    for _ in range(repeats):
        time.sleep(_REST_S)
        started = time.perf_counter()
        result = service.judge(work.renewed())
        runs.append((time.perf_counter() - started, result))
    return sorted(runs, key=lambda run: run[0])[len(runs) // 2]


def time_peer(peer: Peer, work: Work) -> float:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, "problem.py"), Path(folder, "solution.py")]
        files[0].write_text(work.problem)
        files[1].write_text(work.renewed().source)
        started = time.perf_counter()
        peer(list(map(str, files)))
        return time.perf_counter() - started


@contextlib.contextmanager
def open_peer(command: str, first: Work | None) -> Iterator[Peer]:
    """A warm one, if it is given a first work to warm up with."""
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {"TRITON_CACHE_DIR": caches, "TORCH_EXTENSIONS_DIR": caches}
        if first is None:
            yield lambda files: subprocess.run([*shlex.split(command), *files], env=environment, check=True)
            return
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(shlex.split(command), env=environment, text=True, **pipes) as process:

            def ask(files: list[str]) -> None:
                print(*files, file=process.stdin, flush=True)
                if not process.stdout.readline():
                    raise SystemExit("The warm peer has exited.")

            time_peer(ask, first)
            yield ask


def report_peer(command: str, first: Work | None, repeats: int, work: Work, ours_s: float) -> None:
    with open_peer(command, first) as peer:
        peer_s = statistics.median(time_peer(peer, work) for _ in range(repeats))
    name = "warm peer" if first else "peer"
    print(f"{work.name}: {name}: {peer_s:.2f} s, which is {peer_s / ours_s:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help=FOLDER_HELP)
    parser.add_argument("--peer")
    parser.add_argument("--warm-peer")
    parser.add_argument("--side-by-side", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-repeats", type=int, default=1)
    parser.add_argument("--only", default="", help="the works whose names contain this")
    options = parser.parse_args()
    reports = []
    with running_service() as service:
        works = works_in(options.folder) if options.folder else own_works(service.device)
        first = own_works(service.device)[0]
        service.judge(first.renewed())
        for work in (work for work in works if options.only in work.name):
            ours_s, result = time_ours(service, work, options.repeats)
            phases = ", ".join(f"{name[:-2]} {spent_s:.2f}" for name, spent_s in result.phases)
            print(f"{work.name}: {result.verdict} in {ours_s:.2f} s ({phases})", flush=True)
            reports += [
                partial(report_peer, command, warming, options.peer_repeats, work, ours_s)
                for command, warming in ((options.peer, None), (options.warm_peer, first))
                if command
            ]
    with ThreadPoolExecutor(max(len(reports), 1) if options.side_by_side else 1) as pool:
        list(pool.map(lambda report: report(), reports))


if __name__ == "__main__":
    main()
