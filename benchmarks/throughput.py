"""Evaluations per device-hour for a batch, and whether that load changes the times that are taken.

    python benchmarks/throughput.py FOLDER [--concurrency N] [--probes 20]

With --probes, a probe of each of two sizes then goes to the idle service a few times, and that many times
between solutions from all over the batch.
"""

import argparse
import statistics
import time
from collections import Counter
from pathlib import Path

from kerneljudge import Result
from running_service import Service, running_service
from workloads import FOLDER_HELP, TRITON, Work, own_works, relu, works_in

_IDLE_RUNS = 3


def run_batch(service: Service, works: list[Work]) -> list[Result]:
    return list(map(service.result, [service.send(work.renewed()) for work in works]))


def report_rate(service: Service, works: list[Work]) -> None:
    started = time.perf_counter()
    results = run_batch(service, works)
    elapsed_s = time.perf_counter() - started
    for work, result in zip(works, results, strict=True):
        if result.verdict != "accepted":
            print(f"{work.name}: {result.verdict}: {' '.join(result.message.split())[:400]}")
    print(dict(Counter(str(result.verdict) for result in results)))
    print("Headers:", dict(Counter(built.headers for result in results for built in result.extensions)))
    for phase in ("build_s", "verify_s", "time_s"):
        spent_s = [getattr(result.phases, phase) for result in results if result.phases]
        print(f"{phase}: median {statistics.median(spent_s):.2f}, in all {sum(spent_s):.0f}")
    print(
        f"{len(works)} evaluations in {elapsed_s:.0f} s: {3600 * len(works) / elapsed_s:,.0f} an hour.",
        flush=True,
    )


def report_steadiness(service: Service, works: list[Work], count: int) -> None:
    sizes = (1, 256) if service.gpu else (1,)
    probes = [Work(f"ReLU, {size} MiB", relu(size), TRITON) for size in sizes]
    idle = {probe: [service.judge(probe.renewed()) for _ in range(_IDLE_RUNS)] for probe in probes}
    mixed = [work for step in range(count) for work in (works[step * len(works) // count], *probes)]
    results = run_batch(service, mixed)
    for probe in probes:
        loaded = [result for work, result in zip(mixed, results, strict=True) if work is probe]
        if refused := [result.message for result in loaded if result.time_us is None]:
            raise SystemExit(f"{probe.name} was refused under load: {refused[0]}")
        idle_us, loaded_us = (statistics.median(r.time_us for r in runs) for runs in (idle[probe], loaded))
        furthest_us = max(abs(result.time_us - idle_us) for result in loaded)
        print(
            f"{probe.name}: {idle_us:.2f} µs idle, {loaded_us:.2f} loaded ({loaded_us / idle_us - 1:+.2%}), "
            f"at most {furthest_us:.2f} µs away. The speed-up's standard deviation is "
            f"{deviation(loaded):.2%} under load."
        )


def deviation(results: list[Result]) -> float:
    speedups = [result.speedup for result in results]
    return statistics.stdev(speedups) / statistics.mean(speedups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help=FOLDER_HELP)
    parser.add_argument("--concurrency", type=int, help="by default the worker's own")
    parser.add_argument("--probes", type=int, default=0, help="0, or at least 2")
    options = parser.parse_args()
    works = works_in(options.folder)
    with running_service(concurrency=options.concurrency or "") as service:
        service.judge(own_works(service.device)[0].renewed())
        report_rate(service, works)
        if options.probes:
            report_steadiness(service, works, max(options.probes, 2))


if __name__ == "__main__":
    main()
