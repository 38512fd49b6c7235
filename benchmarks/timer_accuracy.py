"""Compares the times that kerneljudge reports with CUPTI's, and with the kernel's own as the baseline.

    python benchmarks/timer_accuracy.py

Needs a GPU that nothing else is using. CUPTI measures the same source in a process of its own, with none of
kerneljudge's code: the median duration of its one kernel, on new inputs and with a cold L2 cache. Our
evaluations then run together, with all of the worker's slots full.
"""

import argparse
import multiprocessing
import runpy
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from kerneljudge import Result
from kerneljudge.settings import Settings
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from timed_kernels import GRAPH, SIDE_STREAM, Kernel, evaluate, product, relu

CUPTI_CALLS = 30


def kernels() -> list[Kernel]:
    return [
        *map(relu, (1, 4, 8, 32, 96, 1024)),
        *map(product, (512, 1600, 4864, 7680)),
        *(kernel.wrapped("on a side stream", SIDE_STREAM) for kernel in (relu(8), relu(96), product(4864))),
        relu(32).wrapped("in a CUDA graph", GRAPH),
    ]


def cupti_us(kernel: Kernel) -> float:
    import torch

    with tempfile.TemporaryDirectory() as folder, torch.device("cuda"):
        path = Path(folder, "kernel.py")
        path.write_text(kernel.reference + kernel.source)
        names = runpy.run_path(str(path))
        model, flush = names["ModelNew"](), torch.empty(64 << 20, dtype=torch.int32)
        inputs = names["get_inputs"]()
        model(*inputs)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(CUPTI_CALLS):
                for tensor in inputs:
                    tensor.normal_()
                flush.zero_()
                torch.cuda.synchronize()
                model(*inputs)
                torch.cuda.synchronize()
    return statistics.median(event.device_time for event in profile.events() if event.name == "measured")


def row(kernel: Kernel, truth_us: float, results: list[Result]) -> list[str]:
    if refusal := next((result.message for result in results if not result.time_us), None):
        raise SystemExit(f"{kernel.name}: {refusal}")
    time_us = statistics.median(result.time_us for result in results)
    worst = max(results, key=lambda result: abs(result.speedup - 1))
    against_cupti = f"{time_us - truth_us:+,.1f} ({time_us / truth_us - 1:+.1%})"
    against_itself = f"{worst.speedup:.3f} ({worst.baseline_us - worst.time_us:+,.2f})"
    return [kernel.name, f"{truth_us:,.1f}", f"{time_us:,.1f}", against_cupti, against_itself]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--evaluations", type=int, default=3, help="of each kernel")
    evaluations = parser.parse_args().evaluations
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        truths_us = list(pool.map(cupti_us, kernels()))
    gpu = choose_devices("cuda")[0]
    slots = concurrency_of(Settings(), gpu)
    with Judge(Settings(), gpu, start_ahead=True) as judge, ThreadPoolExecutor(slots) as threads:
        jobs = [kernel.as_its_own_baseline() for kernel in kernels()] * evaluations
        results = list(threads.map(lambda kernel: evaluate(judge, kernel), jobs))
        print(judge.environment.hardware, judge.environment.versions)
    print("| Kernel | CUPTI, µs | Reported, µs | Difference, µs | Worst speed-up over itself (µs) |")
    print("|---" * 5 + "|")
    for number, (kernel, truth_us) in enumerate(zip(kernels(), truths_us, strict=True)):
        print(f"| {' | '.join(row(kernel, truth_us, results[number :: len(truths_us)]))} |")


if __name__ == "__main__":
    main()
