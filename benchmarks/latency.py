"""Measures the time from submission to verdict on an idle service, and compares it with another evaluator's.

    python benchmarks/latency.py [FOLDER] [--peer COMMAND] [--warm-peer COMMAND]

A peer is the command of another evaluator.
--peer is run once for each evaluation, with the problem's and the solution's files as its last arguments.
--warm-peer is kept running. It gets a line with both files for each evaluation, and answers with a line.
The peers run one at a time, after our service has stopped.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

from kerneljudge import Result
from peers import PEER_HELP, open_peer, time_peer
from running_service import BenchmarkService, running_service
from workloads import FOLDER_HELP, Workload, builtin_workloads, warmup_workload, workloads_in

_IDLE_S = 1.5  # Lets the worker refill its process pool, as an idle one would have.


def time_ours(service: BenchmarkService, workload: Workload, repeats: int) -> tuple[float, Result]:
    """Returns the seconds and the result of the median of `repeats` evaluations."""
    runs = []
    for _ in range(repeats):
        time.sleep(_IDLE_S)
        started = time.perf_counter()
        result = service.judge(workload.with_unique_names())
        runs.append((time.perf_counter() - started, result))
    return sorted(runs, key=lambda run: run[0])[len(runs) // 2]


def report_peer(
    command: str, warmup: Workload | None, repeats: int, workload: Workload, ours_s: float
) -> None:
    """Prints the peer's median time for a workload, and its ratio to ours."""
    with open_peer(command, warmup) as peer:
        peer_s = statistics.median(time_peer(peer, workload) for _ in range(repeats))
    name = "warm peer" if warmup else "peer"
    print(f"{workload.name}: {name}: {peer_s:.2f} s, which is {peer_s / ours_s:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help=FOLDER_HELP)
    parser.add_argument("--peer", help=PEER_HELP)
    parser.add_argument("--warm-peer", help="another evaluator's command, kept running")
    parser.add_argument("--repeats", type=int, default=5, help="our evaluations of each workload")
    parser.add_argument("--peer-repeats", type=int, default=1, help="a peer's evaluations of each workload")
    parser.add_argument("--only", default="", help="only the workloads whose names contain this")
    options = parser.parse_args()
    reports = []
    caches = {"cache_mb": 0} if options.folder else {}  # A folder's solutions have no unique names.
    with running_service(**caches) as service:
        workloads = workloads_in(options.folder) if options.folder else builtin_workloads(service.device)
        warmup = warmup_workload(service.device)
        service.judge(warmup.with_unique_names())
        for workload in (workload for workload in workloads if options.only in workload.name):
            ours_s, result = time_ours(service, workload, options.repeats)
            phases = ", ".join(f"{name[:-2]} {spent_s:.2f}" for name, spent_s in result.phases)
            print(f"{workload.name}: {result.verdict} in {ours_s:.2f} s ({phases})", flush=True)
            reports += [
                partial(report_peer, command, peer_warmup, options.peer_repeats, workload, ours_s)
                for command, peer_warmup in ((options.peer, None), (options.warm_peer, warmup))
                if command and not workload.files
            ]
    for report in reports:
        report()


if __name__ == "__main__":
    main()
