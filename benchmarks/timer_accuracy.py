"""Compares the times that kerneljudge reports with CUPTI's, and a side stream with the current one.

    python benchmarks/timer_accuracy.py

Needs a GPU that nothing else is using. CUPTI measures the same source in a process of its own, with none of
kerneljudge's code: the median duration of its one kernel, on new inputs and with a cold L2 cache.
"""

import argparse
import multiprocessing
import runpy
import secrets
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task

CUPTI_CALLS = 50

REFERENCE = """
import torch

class Model(torch.nn.Module):
    def forward(self, {arguments}):
        return {expression}

def get_inputs():
    return [{inputs}]
"""

RELU = """
import torch, triton, triton.language as tl

@triton.jit
def measured(x, out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.maximum(tl.load(x + index, mask=index < n), 0.0), mask=index < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        measured[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
        return out
"""

PRODUCT = """
import torch, triton, triton.language as tl

@triton.jit
def measured(a, b, out, N: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.zeros((TILE, TILE), dtype=tl.float32)
    for start in range(0, N, STEP):
        k = start + tl.arange(0, STEP)
        left, right = tl.load(a + rows * N + k[None, :]), tl.load(b + k[:, None] * N + cols)
        acc = tl.dot(left, right, acc, input_precision="ieee")
    tl.store(out + rows * N + cols, acc)

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stream = {stream}

    def forward(self, a, b):
        out, tiles = torch.empty_like(a), len(a) // 64
        with torch.cuda.stream(self.stream):
            measured[(tiles, tiles)](a, b, out, N=len(a), TILE=64, STEP=32)
        return out
"""


@dataclass(frozen=True)
class Kernel:
    """A submission to measure, with its reference."""

    name: str
    source: str
    reference: str


def relu(elements: int) -> Kernel:
    reference = REFERENCE.format(arguments="x", expression="x.relu()", inputs=f"torch.randn({elements})")
    return Kernel(f"ReLU, {elements:,} elements", RELU, reference)


def product(size: int, *, side_stream: bool = False) -> Kernel:
    inputs = f"torch.randn({size}, {size}), torch.randn({size}, {size})"
    reference = REFERENCE.format(arguments="a, b", expression="a @ b", inputs=inputs)
    source = PRODUCT.format(stream="torch.cuda.Stream()" if side_stream else "None")
    return Kernel(f"fp32 {size}² product{', on a side stream' if side_stream else ''}", source, reference)


def cupti_us(kernel: Kernel) -> float:
    import torch

    with tempfile.TemporaryDirectory() as folder, torch.device("cuda"):
        path = Path(folder, "kernel.py")
        path.write_text(kernel.reference + kernel.source)
        names = runpy.run_path(str(path))
        model, flush = names["ModelNew"](), torch.empty(64 << 20, dtype=torch.int32)
        model(*names["get_inputs"]())
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(CUPTI_CALLS):
                inputs = names["get_inputs"]()
                flush.zero_()
                torch.cuda.synchronize()
                model(*inputs)
                torch.cuda.synchronize()
    return statistics.median(event.device_time for event in profile.events() if event.name == "measured")


def reported_us(judge: Judge, kernel: Kernel) -> float:
    request = SubmissionRequest(source=kernel.source, reference=kernel.reference)
    result = judge.evaluate(Task(request, None, secrets.token_hex()))
    if result.time_us is None:
        raise SystemExit(f"{kernel.name}: {result.verdict}: {result.message}")
    return result.time_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--evaluations", type=int, default=3, help="of each kernel")
    evaluations = parser.parse_args().evaluations
    current, side = product(4096), product(4096, side_stream=True)
    kernels = [relu(3 << 20), relu(36 << 20), current, side]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        truths_us = list(pool.map(cupti_us, kernels))
    with Judge(Settings(), choose_devices("cuda")[0]) as judge:
        print(judge.environment.hardware, judge.environment.versions)
        times_us = {kernel: [reported_us(judge, kernel) for _ in range(evaluations)] for kernel in kernels}
    medians_us = {kernel: statistics.median(times) for kernel, times in times_us.items()}
    print("| Kernel | CUPTI, µs | Reported, µs (range) | Difference, µs | Ratio |\n|---|---|---|---|---|")
    for (kernel, median), truth in zip(medians_us.items(), truths_us, strict=True):
        spread = f"{min(times_us[kernel]):.1f} to {max(times_us[kernel]):.1f}"
        print(f"| {kernel.name} | {truth:.1f} | {median:.1f} ({spread}) |", end=" ")
        print(f"{median - truth:+.1f} | {median / truth:.3f} |")
    print(f"Side stream over current stream: {medians_us[side] / medians_us[current]:.3f}")


if __name__ == "__main__":
    main()
