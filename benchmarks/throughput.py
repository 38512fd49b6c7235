"""Measures a batch's evaluations per hour on one device, and whether that load changes the measured times.

    python benchmarks/throughput.py FOLDER [--problems FOLDER] [--peer COMMAND] [--probes 20]
    python benchmarks/throughput.py --small 256

With --problems, FOLDER is a KernelBench run, and that is the folder of its level's problems. With --peer,
every tenth solution is then judged by that evaluator, once our service has stopped.

A probe is a ReLU kernel, in two sizes on a GPU. With --probes N, each is timed a few times on the idle
service, and then N times in between solutions from all over the batch.
"""

import argparse
import math
import statistics
import time
from collections import Counter
from pathlib import Path

from kerneljudge import Result
from peers import PEER_HELP, open_peer, time_peer
from running_service import BenchmarkService, running_service
from workloads import FOLDER_HELP, TRITON, Workload, relu, warmup_workload, workloads_in

_IDLE_RUNS = 3
_PEER_STEP = 10
_MOST = 0.95


def report_rate(service: BenchmarkService, workloads: list[Workload]) -> float:
    """Judges the workloads, and prints their verdicts, each phase's time and the evaluations per hour."""
    started = time.perf_counter()
    sent = [service.send(workload.with_unique_names()) for workload in workloads]
    results = list(map(service.result, sent))
    elapsed_s = time.perf_counter() - started
    for workload, result in zip(workloads, results, strict=True):
        if result.verdict != "accepted":
            print(f"{workload.name}: {result.verdict}: {' '.join(result.message.split())[:400]}")
    print(dict(Counter(str(result.verdict) for result in results)))
    print("Headers:", dict(Counter(built.headers for result in results for built in result.extensions)))
    for phase in ("build_s", "verify_s", "time_s"):
        spent_s = [getattr(result.phases, phase) for result in results if result.phases]
        print(f"{phase}: median {statistics.median(spent_s):.2f}, in all {sum(spent_s):.0f}")
    finished = sorted(service.client.get(submission.id).finished_at for submission in sent)
    most = math.ceil(_MOST * len(sent))  # A submission that hangs ends the batch long after the others.
    most_s = (finished[most - 1] - sent[0].created_at).total_seconds()
    print(f"The first {most} took {most_s:.0f} s: {3600 * most / most_s:,.0f} an hour.")
    per_hour = 3600 * len(workloads) / elapsed_s
    print(
        f"{len(workloads)} evaluations in {elapsed_s:.0f} s: {per_hour:,.0f} an hour.",
        flush=True,
    )
    return per_hour


def report_peer(command: str, sample: list[Workload], ours_per_hour: float) -> None:
    """Prints the evaluations per hour of a peer that judges the sample one by one."""
    with open_peer(command, None) as peer:
        elapsed_s = sum(time_peer(peer, workload) for workload in sample)
    per_hour = 3600 * len(sample) / elapsed_s
    ratio = ours_per_hour / per_hour
    print(f"Peer: {len(sample)} in {elapsed_s:.1f} s: {per_hour:,.0f} an hour, so {ratio:.2f}x.")


def report_timing_stability(service: BenchmarkService, workloads: list[Workload], count: int) -> None:
    """Prints how far the probes' times under load are from their times on the idle service."""
    sizes = (1, 256) if service.gpu else (1,)
    probes = [Workload(f"ReLU, {size} MiB", relu(size), TRITON) for size in sizes]
    idle = {probe: [service.judge(probe.with_unique_names()) for _ in range(_IDLE_RUNS)] for probe in probes}
    mixed = [
        workload for step in range(count) for workload in (workloads[step * len(workloads) // count], *probes)
    ]
    results = service.judge_all(mixed)
    for probe in probes:
        loaded = [result for workload, result in zip(mixed, results, strict=True) if workload is probe]
        if refused := [result.message for result in loaded if result.time_us is None]:
            raise SystemExit(f"{probe.name} was refused under load: {refused[0]}")
        idle_us, loaded_us = (statistics.median(r.time_us for r in runs) for runs in (idle[probe], loaded))
        furthest_us = max(abs(result.time_us - idle_us) for result in loaded)
        print(
            f"{probe.name}: {idle_us:.2f} µs idle, {loaded_us:.2f} loaded ({loaded_us / idle_us - 1:+.2%}), "
            f"at most {furthest_us:.2f} µs away. The speed-up's standard deviation is "
            f"{relative_deviation(loaded):.2%} under load."
        )


def relative_deviation(results: list[Result]) -> float:
    """Returns the standard deviation of the speed-ups, as a share of their mean."""
    speedups = [result.speedup for result in results]
    return statistics.stdev(speedups) / statistics.mean(speedups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help=FOLDER_HELP)
    parser.add_argument("--problems", type=Path, help="the problems, if the folder is a KernelBench run")
    parser.add_argument("--small", type=int, default=256, help="without a folder, that many small kernels")
    parser.add_argument("--peer", help=PEER_HELP)
    parser.add_argument("--concurrency", type=int, help="evaluations at once; by default the worker chooses")
    parser.add_argument(
        "--probes", type=int, default=0, help="runs of each probe under load: 0, or at least 2"
    )
    options = parser.parse_args()
    workloads = workloads_in(options.folder, options.problems) if options.folder else []
    caches = {"cache_mb": 0} if options.probes else {}  # With probes, solutions are sent again.
    with running_service(concurrency=options.concurrency or "", **caches) as service:
        service.judge(warmup_workload(service.device).with_unique_names())
        workloads = workloads or [warmup_workload(service.device)] * options.small
        per_hour = report_rate(service, workloads)
        if options.probes:
            report_timing_stability(service, workloads, max(options.probes, 2))
    if options.peer:
        report_peer(options.peer, workloads[::_PEER_STEP], per_hour)


if __name__ == "__main__":
    main()
