"""Measures a batch's evaluations per hour on one device, and whether that load changes the measured times.

    python benchmarks/throughput.py FOLDER [--concurrency N] [--probes 20]

A probe is a ReLU kernel, in two sizes on a GPU. With --probes N, each is timed a few times on the idle
service, and then N times in between solutions from all over the batch.
"""

import argparse
import statistics
import time
from collections import Counter
from pathlib import Path

from kerneljudge import Result
from running_service import BenchmarkService, running_service
from workloads import FOLDER_HELP, TRITON, Workload, relu, warmup_workload, workloads_in

_IDLE_RUNS = 3


def run_batch(service: BenchmarkService, workloads: list[Workload]) -> list[Result]:
    """Submits all workloads at once, and returns their results in order."""
    return list(map(service.result, [service.send(workload.with_unique_names()) for workload in workloads]))


def report_rate(service: BenchmarkService, workloads: list[Workload]) -> None:
    """Judges the workloads, and prints their verdicts, each phase's time and the evaluations per hour."""
    started = time.perf_counter()
    results = run_batch(service, workloads)
    elapsed_s = time.perf_counter() - started
    for workload, result in zip(workloads, results, strict=True):
        if result.verdict != "accepted":
            print(f"{workload.name}: {result.verdict}: {' '.join(result.message.split())[:400]}")
    print(dict(Counter(str(result.verdict) for result in results)))
    print("Headers:", dict(Counter(built.headers for result in results for built in result.extensions)))
    for phase in ("build_s", "verify_s", "time_s"):
        spent_s = [getattr(result.phases, phase) for result in results if result.phases]
        print(f"{phase}: median {statistics.median(spent_s):.2f}, in all {sum(spent_s):.0f}")
    per_hour = 3600 * len(workloads) / elapsed_s
    print(
        f"{len(workloads)} evaluations in {elapsed_s:.0f} s: {per_hour:,.0f} an hour.",
        flush=True,
    )


def report_timing_stability(service: BenchmarkService, workloads: list[Workload], count: int) -> None:
    """Prints how far the probes' times under load are from their times on the idle service."""
    sizes = (1, 256) if service.gpu else (1,)
    probes = [Workload(f"ReLU, {size} MiB", relu(size), TRITON) for size in sizes]
    idle = {probe: [service.judge(probe.with_unique_names()) for _ in range(_IDLE_RUNS)] for probe in probes}
    mixed = [
        workload for step in range(count) for workload in (workloads[step * len(workloads) // count], *probes)
    ]
    results = run_batch(service, mixed)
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
    parser.add_argument("folder", type=Path, help=FOLDER_HELP)
    parser.add_argument("--concurrency", type=int, help="evaluations at once; by default the worker chooses")
    parser.add_argument(
        "--probes", type=int, default=0, help="runs of each probe under load: 0, or at least 2"
    )
    options = parser.parse_args()
    workloads = workloads_in(options.folder)
    with running_service(concurrency=options.concurrency or "") as service:
        service.judge(warmup_workload(service.device).with_unique_names())
        report_rate(service, workloads)
        if options.probes:
            report_timing_stability(service, workloads, max(options.probes, 2))


if __name__ == "__main__":
    main()
