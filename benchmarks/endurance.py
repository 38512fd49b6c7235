"""Whether a worker's memory, disk, descriptors and processes stay flat over many evaluations.

    python benchmarks/endurance.py [FOLDER] [--evaluations 1000]

Every submission is new. The build cache is on but small, so that it fills and then has to drop entries.
"""

import argparse
import itertools
import time
from dataclasses import replace
from pathlib import Path

import psutil

from running_service import BenchmarkService, running_service
from workloads import FOLDER_HELP, RELU, TRITON, Workload, builtin_workloads, workloads_in

_READINGS = 10
_SETTLE_S = 2


def mixed_works(device: str) -> list[Workload]:
    """Return a mix of mostly short submissions, which between them end in every way."""
    small, ending = RELU.format(rows=32, columns=64), "        return out"
    right, compiled, *_, broken = (replace(work, problem=small) for work in builtin_workloads(device))
    failing = [
        Workload("wrong", small, TRITON.replace("0.0)", "1.0)"), "wrong_answer"),
        Workload("raises", small, TRITON.replace(ending, "        raise ValueError"), "runtime_error"),
        Workload(
            "crashes", small, TRITON.replace(ending, "        __import__('os').abort()"), "runtime_error"
        ),
        Workload("changes its input", small, TRITON.replace(ending, "        return x.add_(out)"), None),
    ]
    return [right, compiled, broken, *failing * 4, *failing[:1]]


def reading(service: BenchmarkService) -> str:
    """Return a line with the worker's use of memory, processes, descriptors and disk."""
    (worker,) = (child for child in psutil.Process().children() if child.cmdline()[-1] == "worker")
    tree = [worker, *worker.children(recursive=True)]
    files = [file for part in ("cache", "scratch") for file in (service.folder / part).rglob("*")]
    return (
        f"worker {worker.memory_info().rss / 2**20:.1f} MiB, with its processes "
        f"{sum(process.memory_full_info().pss for process in tree) / 2**20:.1f} MiB; {len(tree)} processes, "
        f"{worker.num_threads()} threads, {sum(process.num_fds() for process in tree)} descriptors; "
        f"{len(files)} files of {sum(file.stat().st_size for file in files) / 2**20:.2f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help=FOLDER_HELP)
    parser.add_argument("--evaluations", type=int, default=1000)
    options = parser.parse_args()
    with running_service(cache_mb=1) as service:
        works = itertools.cycle(
            workloads_in(options.folder) if options.folder else mixed_works(service.device)
        )
        for number in range(1, options.evaluations + 1):
            service.judge(next(works).with_unique_names())
            if number % max(options.evaluations // _READINGS, 1) == 0:
                time.sleep(_SETTLE_S)
                print(f"After {number}: {reading(service)}", flush=True)


if __name__ == "__main__":
    main()
