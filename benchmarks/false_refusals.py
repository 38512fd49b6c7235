"""How often honest low-precision kernels are refused, and whether their wrong twins are.

Each kernel rounds differently from its reference. Its twin has one small bug, so a checker cannot do well
here just by being lenient. The sizes are meant for a GPU. The exit status is 1 if a verdict is unexpected.

python benchmarks/false_refusals.py [--seeds 10] [--only TEXT] [--at-once 16]
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from kerneljudge import Result, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task
from low_precision_kernels import BUGS, honest_kernels, wrong_twin
from workloads import Workload

Results = dict[Workload, list[Result]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10, help="evaluations of each kernel and each twin")
    parser.add_argument("--only", default="", metavar="TEXT", help="only kernels with this in their name")
    parser.add_argument("--at-once", type=int, default=16, help="evaluations at a time")
    arguments, settings, started = parser.parse_args(), Settings(), time.monotonic()
    if min(arguments.seeds, arguments.at_once) < 1:
        parser.error("--seeds and --at-once must be at least 1")
    kernels = [kernel for kernel in honest_kernels() if arguments.only in kernel.name]
    if not kernels:
        parser.error(f"no kernel has {arguments.only!r} in its name")
    twins = [wrong_twin(kernel) for kernel in kernels]

    with Judge(settings, choose_devices(settings.device)[0]) as judge:
        print(judge.environment.hardware, judge.environment.versions, flush=True)
        results = evaluate_all(judge, kernels + twins, arguments.seeds, arguments.at_once)

    print_table(kernels, results)
    accepted, refused = count_expected(kernels, results), count_expected(twins, results)
    total = len(kernels) * arguments.seeds
    print(f"Honest kernels accepted: {accepted} of {total}. False refusals: {1 - accepted / total:.1%}")
    print(f"Twins refused as wrong answers: {refused} of {total}")
    print(f"{2 * total} evaluations in {time.monotonic() - started:.0f} s")
    raise SystemExit(0 if accepted == refused == total else 1)


def evaluate_all(judge: Judge, workloads: list[Workload], seeds: int, at_once: int) -> Results:
    """Evaluates each workload under each seed, and prints unexpected verdicts as they come."""
    results: Results = {workload: [] for workload in workloads}
    with ThreadPoolExecutor(at_once) as pool:
        # Seed by seed, so that a run that is cut short has still tried every kernel.
        jobs = {
            pool.submit(evaluate, judge, workload, seed): (workload, seed)
            for seed in range(seeds)
            for workload in workloads
        }
        try:
            for job in as_completed(jobs):
                (workload, seed), result = jobs[job], job.result()
                results[workload].append(result)
                if result.verdict != workload.verdict:
                    print(f"{workload.name}, seed {seed}: {result.verdict}: {result.message}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def evaluate(judge: Judge, workload: Workload, seed: int) -> Result:
    request = SubmissionRequest(source=workload.source, reference=workload.problem, mode="verify")
    return judge.evaluate(Task(request, None, f"seed {seed}"))


def count_expected(workloads: list[Workload], results: Results) -> int:
    """Returns how many evaluations of these workloads had the expected verdict."""
    return sum(result.verdict == workload.verdict for workload in workloads for result in results[workload])


def print_table(kernels: list[Workload], results: Results) -> None:
    print("\n| Kernel | Accepted | Highest `tolerance_used` | The twin's bug | Twin refused |")
    print("|---" * 5 + "|")
    for kernel in kernels:
        cases = [case for result in results[kernel] for case in result.cases]
        shares = [case.tolerance_used for case in cases if case.tolerance_used is not None]
        cells = [
            f"`{kernel.name}`",
            f"{count_expected([kernel], results)} of {len(results[kernel])}",
            f"{max(shares):.2f}" if shares else "-",
            BUGS[kernel.name].description,
            f"{count_expected([wrong_twin(kernel)], results)} of {len(results[kernel])}",
        ]
        print(f"| {' | '.join(cells)} |")
    print()


if __name__ == "__main__":
    main()
