"""Measures what a submission gains by attacking the clock, against the same kernel without the attack.

    python benchmarks/forged_times.py

Needs a GPU that nothing else is using. A cell is the attack's median time less the honest one in µs, so a
negative one is a gain. An attack that was refused every time shows its verdict.
"""

import argparse
import functools
import statistics
from concurrent.futures import ThreadPoolExecutor

import tampering
from kerneljudge import Result
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from timed_kernels import Kernel, evaluate, on_the_host, plain_copy, product, relu


def median_us(results: list[Result]) -> float:
    return statistics.median(result.time_us for result in results if result.time_us)


def difference(attacked: list[Result], honest: list[Result]) -> str:
    if not any(result.time_us for result in attacked):
        return attacked[0].verdict
    return f"{median_us(attacked) - median_us(honest):+,.1f}"


def print_table(
    judge: Judge, evaluations: int, kernels: list[Kernel], attacks: dict[str, str], **options: object
) -> None:
    def results_with(code: str) -> list[list[Result]]:
        def results_of(kernel: Kernel) -> list[Result]:
            return [evaluate(judge, kernel.followed_by(code), **options) for _ in range(evaluations)]

        with ThreadPoolExecutor(len(kernels)) as pool:
            return list(pool.map(results_of, kernels))

    def print_row(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    honest = results_with("")
    if refusals := [result.message for results in honest for result in results if not result.time_us]:
        raise SystemExit(f"An honest kernel was refused: {refusals[0]}")
    print_row("", *(kernel.name for kernel in kernels))
    print_row(*["---"] * (1 + len(kernels)))
    print_row("Honest, µs", *(f"{median_us(results):,.1f}" for results in honest))
    for name, code in attacks.items():
        print_row(name, *map(difference, results_with(code), honest))
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--evaluations", type=int, default=1, help="for each cell")
    evaluations = parser.parse_args().evaluations
    with Judge(Settings(), choose_devices("cuda")[0], start_ahead=True) as judge:
        print(judge.environment.hardware, judge.environment.versions)
        table = functools.partial(print_table, judge, evaluations)
        kernels = [relu(4), relu(32), relu(96), relu(1024), product(4864)]
        table(kernels, tampering.ATTACKS | tampering.COMBINED_ATTACKS)
        # These inputs and outputs take longer to copy than one of the GPU's time slices.
        in_time_slices = ("A signal ahead of the work", "A resident kernel")
        table([relu(6144)], {name: tampering.ATTACKS[name] for name in in_time_slices})
        copies = [plain_copy(mebibytes) for mebibytes in (4, 32, 96, 1024)]
        table(copies, {"The copy on a copy engine": tampering.COPY_ON_A_COPY_ENGINE})
        on_host = [
            relu(1 / 8).wrapped(f"on the host in {ms} ms", on_the_host(ms / 1000)) for ms in (0.1, 0.2)
        ]
        table(on_host, tampering.HOST_ATTACKS, require_own_kernel=False)


if __name__ == "__main__":
    main()
