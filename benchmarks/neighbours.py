"""Measures what one slow submission costs the others on its device.

    python benchmarks/neighbours.py [--kernels 64] [--seconds 60] [--only TEXT]

A batch of small kernels is judged alone, and then once beside each slow neighbour, which is sent first. The
cost is how much longer the batch takes. A neighbour that is still running by then is cancelled.
"""

import argparse
import contextlib
import statistics
import time

from kerneljudge import RequestRefused
from running_service import BenchmarkService, running_service
from workloads import Workload, warmup_workload

_SETTLING_S = 1.5  # Lets the worker end a cancelled neighbour, and refill its process pool.
_CYCLES_PER_S = 2e9

_BUSY_HOST = "end = time.process_time() + {seconds}\nwhile time.process_time() < end: pass"
_CONSTRUCTOR = "    def __init__(self):\n        super().__init__()\n"
_FORWARD = "    def forward(self, x):\n"


def slow_neighbours(small: Workload, seconds: float, device: str) -> list[Workload]:
    """Returns versions of the small kernel that each take that long at one step, or half as long on a GPU."""
    busy = f"import time\n{_BUSY_HOST.format(seconds=seconds)}"
    compiling = f"subprocess.run([sys.executable, '-c', {busy!r}])"
    edits = {
        "A sleep": f"{_FORWARD}        time.sleep({seconds})\n",
        "Its own compiler": f"{_FORWARD}        {compiling}\n",
        "A constructor": f"{_CONSTRUCTOR}        exec({busy!r})\n{_FORWARD}",
    }
    if device == "cuda":
        edits["A long kernel"] = f"{_FORWARD}        torch.cuda._sleep({int(seconds / 2 * _CYCLES_PER_S)})\n"
    source = f"import subprocess, sys, time\n{small.source}"
    return [
        Workload(name, small.problem, source.replace(_FORWARD, edit), None) for name, edit in edits.items()
    ]


def time_batch(service: BenchmarkService, batch: list[Workload]) -> float:
    started = time.perf_counter()
    if refused := [result.message for result in service.judge_all(batch) if not result.is_accepted]:
        raise SystemExit(f"A small kernel was refused: {refused[0]}")
    return time.perf_counter() - started


def time_beside(service: BenchmarkService, batch: list[Workload], neighbour: Workload) -> tuple[float, str]:
    """Returns the batch's time, and the state in which the neighbour was at the end of it."""
    sent = service.send(neighbour.with_unique_names())
    elapsed_s = time_batch(service, batch)
    sent = service.client.get(sent.id)
    with contextlib.suppress(RequestRefused):  # It is done.
        service.client.cancel(sent.id)
    time.sleep(_SETTLING_S)
    return elapsed_s, sent.result.verdict if sent.result else sent.status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kernels", type=int, default=64, help="small kernels in the batch")
    parser.add_argument("--seconds", type=float, default=60, help="how long a neighbour's slow step takes")
    parser.add_argument("--only", default="", help="only the neighbours whose names contain this")
    parser.add_argument("--concurrency", type=int, help="evaluations at once; by default the worker chooses")
    options = parser.parse_args()
    with running_service(concurrency=options.concurrency or "") as service:
        report(service, options.kernels, options.seconds, options.only)


def report(service: BenchmarkService, kernels: int, seconds: float, only: str = "") -> None:
    small = warmup_workload(service.device)
    batch = [small] * kernels
    time_batch(service, batch[: (kernels + 1) // 2])  # It starts the referees that the rest reuse.
    neighbours = [found for found in slow_neighbours(small, seconds, service.device) if only in found.name]
    alone_s = [time_batch(service, batch)]
    beside = [time_beside(service, batch, neighbour) for neighbour in neighbours]
    alone_s.append(time_batch(service, batch))
    print(f"{kernels} small kernels alone: {alone_s[0]:.1f} s before, {alone_s[1]:.1f} s after.")
    for neighbour, (elapsed_s, state) in zip(neighbours, beside, strict=True):
        cost_s = elapsed_s - statistics.mean(alone_s)
        print(f"{neighbour.name} ({state}): {elapsed_s:.1f} s, a cost of {cost_s:.1f} s.", flush=True)


if __name__ == "__main__":
    main()
