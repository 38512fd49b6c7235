"""Measures how far the times of honest kernels vary on a loaded worker, and counts those that are refused.

    python benchmarks/timer_stability.py --evaluations 200

Needs a GPU that nothing else is using. All of the worker's slots are kept full. Each result's message
goes to standard error.
"""

import argparse
import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from kerneljudge import Result
from kerneljudge.settings import Settings
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from timed_kernels import (
    FOUR_STREAMS,
    GRAPH,
    SIDE_STREAM,
    THEN_SYNCHRONISE,
    Kernel,
    busy_host,
    evaluate,
    product,
    relu,
)


def kernels() -> list[Kernel]:
    small, gemm = relu(8), product(1600)
    return [
        small,
        relu(24),
        product(2240),
        small.wrapped("on each of four streams", FOUR_STREAMS),
        small.wrapped("in a CUDA graph", GRAPH),
        small.wrapped("launched 25 times", "return [run(*inputs) for _ in range(25)][-1]"),
        small.wrapped("after 0.5 ms on the host", busy_host(0.0005)),
        small.wrapped("after reading a value back", "inputs[0][0].item(); return run(*inputs)"),
        gemm.wrapped("on a side stream", SIDE_STREAM),
        gemm.wrapped("then a synchronise", THEN_SYNCHRONISE),
    ]


def evaluate_and_report(judge: Judge, kernel: Kernel) -> Result:
    result = evaluate(judge, kernel)
    print(f"{kernel.name}: {result.message}", file=sys.stderr)
    return result


def row(kernel: Kernel, results: list[Result]) -> list[str]:
    timed = [result for result in results if result.time_us]
    cells = [kernel.name, f"{len(results) - len(timed)} of {len(results)}"]
    if len(timed) < 2:
        return cells
    times_us = [result.time_us for result in timed]
    speedups = [result.speedup for result in timed]
    return [
        *cells,
        f"{statistics.fmean(times_us):,.1f}",
        f"{statistics.stdev(times_us):.2f} ({statistics.stdev(times_us) / statistics.fmean(times_us):.2%})",
        f"{statistics.stdev(speedups) / statistics.fmean(speedups):.2%}",
        f"{statistics.median(result.host_us for result in timed):,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--evaluations", type=int, default=200, help="in all")
    jobs = list(itertools.islice(itertools.cycle(kernels()), parser.parse_args().evaluations))
    gpu = choose_devices("cuda")[0]
    slots = concurrency_of(Settings(), gpu)
    with Judge(Settings(), gpu, start_ahead=True) as judge, ThreadPoolExecutor(slots) as pool:
        started = time.monotonic()
        results = list(pool.map(lambda kernel: evaluate_and_report(judge, kernel), jobs))
        print(judge.environment.hardware, f"with {slots} slots: {time.monotonic() - started:.0f} s")
    print("| Kernel | Refused | Mean, µs | Standard deviation, µs | That of the speed-up | `host_us` |")
    print("|---" * 6 + "|")
    for number, kernel in enumerate(kernels()):
        print(f"| {' | '.join(row(kernel, results[number :: len(kernels())]))} |")


if __name__ == "__main__":
    main()
