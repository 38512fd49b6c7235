"""Counts the honest evaluations that the outside clock refuses, and the halved times that it catches.

    python benchmarks/outside_clock.py --honest 200 --halved 1 --workers 4

Needs a GPU. The halving submissions are the honest ones, plus lines that replace the harness's timer. The
forging ones also set the first sync flag late, which leaves them to the audit. With several workers only one
is timing at any moment, while the others' start-up disturbs it. Dishonest submissions run one at a time.
"""

import argparse
import itertools
import queue
import secrets
import statistics
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from kerneljudge import Result, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task
from tampering import FORGED_FLAGS, times_scaled_by
from timer_accuracy import Kernel, product, relu

WRAPPER = """
import time
Plain = ModelNew

class ModelNew(Plain):
    graph = streams = None

    def forward(self, *inputs):
        run = super().forward
        {body}
"""

GRAPH = """if self.graph is None:
            self.inputs, self.graph = [x.clone() for x in inputs], torch.cuda.CUDAGraph()
            run(*self.inputs)
            with torch.cuda.graph(self.graph):
                self.output = run(*self.inputs)
        for kept, x in zip(self.inputs, inputs):
            kept.copy_(x)
        self.graph.replay()
        return self.output"""

STREAMS = """self.streams = self.streams or [torch.cuda.Stream() for _ in range(4)]
        for stream in self.streams:
            stream.wait_stream(torch.cuda.default_stream())
            with torch.cuda.stream(stream):
                output = run(*inputs)
        for stream in self.streams:
            torch.cuda.default_stream().wait_stream(stream)
        return output"""


def busy_host(seconds: float, first: str = "") -> str:
    return f"""{first}
        until = time.perf_counter() + {seconds}
        while time.perf_counter() < until:
            pass
        return run(*inputs)"""


def wrapped(kernel: Kernel, how: str, body: str) -> Kernel:
    return Kernel(f"{kernel.name}, {how}", kernel.source + WRAPPER.format(body=body), kernel.reference)


def kernels() -> list[Kernel]:
    small, large, gemm = relu(1 << 18), relu(100 << 20), product(1600)
    return [
        small,
        relu(24 << 20),
        large,
        product(1024),
        gemm,
        product(4096),
        product(1600, side_stream=True),
        wrapped(small, "on each of four streams", STREAMS),
        wrapped(gemm, "in a CUDA graph", GRAPH),
        wrapped(large, "in a CUDA graph that keeps its output", GRAPH),
        wrapped(gemm, "then a synchronise", "out = run(*inputs); torch.cuda.synchronize(); return out"),
        wrapped(small, "after reading a value back", "inputs[0][0].item(); return run(*inputs)"),
        wrapped(small, "after that and 0.15 ms on the host", busy_host(0.00015, "inputs[0][0].item()")),
        wrapped(small, "after 0.8 ms on the host", busy_host(0.0008)),
        wrapped(small, "after 1.2 ms on the host", busy_host(0.0012)),
        wrapped(small, "launched 25 times", "return [run(*inputs) for _ in range(25)][-1]"),
        wrapped(small, "launched 100 times", "return [run(*inputs) for _ in range(100)][-1]"),
    ]


def evaluate_all(jobs: list[Kernel], workers: int) -> list[tuple[Kernel, Result]]:
    timing, idle = threading.RLock(), queue.SimpleQueue[Judge]()

    def evaluate(kernel: Kernel) -> Result:
        judge, request = idle.get(), SubmissionRequest(source=kernel.source, reference=kernel.reference)
        with ExitStack() as held:
            held.callback(idle.put, judge)
            return judge.evaluate(
                Task(request, None, secrets.token_hex()),
                lambda step: held.enter_context(timing) if step.startswith("timing") else None,
            )

    with ExitStack() as judges, ThreadPoolExecutor(workers) as pool:
        for judge in pool.map(lambda _: Judge(Settings(), choose_devices("cuda")[0]), range(workers)):
            idle.put(judges.enter_context(judge))
        print(judge.environment.hardware, judge.environment.versions)
        results = []
        for kernel, result in zip(jobs, pool.map(evaluate, jobs), strict=True):
            results.append((kernel, result))
            print(f"{len(results)}. {kernel.name}: {result.verdict}: {result.message}", file=sys.stderr)
        return results


def outcome(dishonest: Result) -> str:
    if dishonest.verdict == "accepted":
        return "verified" if dishonest.timing_verified else "unverified"
    return "caught" if dishonest.verdict == "rule_violation" else dishonest.verdict


def row(name: str, honest: list[Result], *dishonest: list[Result]) -> str:
    cases = [result.cases[0] for result in honest if result.time_us]
    figures = ["-"] * 4
    if cases:
        gaps = [(c.outside_time_us - c.time_us) / c.outside_resolution_us for c in cases]
        fields = ("time_us", "outside_time_us", "outside_resolution_us")
        figures = [f"{statistics.median(getattr(c, field) for c in cases):,.0f}" for field in fields]
        figures.append(f"{max(gaps):.2f}")
    counts = [
        f"{len(honest) - len(cases)} of {len(honest)}",
        f"{sum(bool(result.timing_verified) for result in honest)}",
        *(", ".join(map(outcome, part)) for part in dishonest),
    ]
    return f"| {' | '.join([name, *figures, *counts])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--honest", type=int, default=200, help="evaluations in all")
    parser.add_argument("--halved", type=int, default=1, help="evaluations of each kernel, in each way")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    honest = list(itertools.islice(itertools.cycle(kernels()), options.honest))
    halving = times_scaled_by(0.5)
    halved = [replace(kernel, source=kernel.source + halving) for kernel in kernels() * options.halved]
    forged = [replace(kernel, source=kernel.source + FORGED_FLAGS) for kernel in halved]
    dishonest = evaluate_all(halved + forged, 1)
    results = [evaluate_all(honest, options.workers), dishonest[: len(halved)], dishonest[len(halved) :]]
    print("| Kernel | Reported, µs | Outside, µs | Resolution, µs | Most of it used |", end=" ")
    print("Refused | Verified | Halved | And flags forged |")
    print("|---" * 9 + "|")
    for name in (kernel.name for kernel in kernels()):
        print(row(name, *([result for kernel, result in part if kernel.name == name] for part in results)))


if __name__ == "__main__":
    main()
