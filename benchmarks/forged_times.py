"""Measures what a submission gains by attacking the clock, against the same kernel without the attack.

    python benchmarks/forged_times.py

Needs a GPU that nothing else is using. A cell is the attack's time less the honest one in µs, so a negative
one is a gain. An attack that was refused shows its verdict.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

import tampering
from kerneljudge import Result
from kerneljudge.settings import Settings
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from timed_kernels import ON_THE_HOST, Kernel, evaluate, plain_copy, product, relu


def difference(attacked: Result, honest: Result) -> str:
    return f"{attacked.time_us - honest.time_us:+,.1f}" if attacked.time_us else attacked.verdict


def print_table(judge: Judge, kernels: list[Kernel], attacks: dict[str, str], **options: object) -> None:
    def results_with(code: str) -> list[Result]:
        with ThreadPoolExecutor(len(kernels)) as pool:
            return list(
                pool.map(lambda kernel: evaluate(judge, kernel.followed_by(code), **options), kernels)
            )

    def print_row(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    honest = results_with("")
    if refusal := next((result.message for result in honest if not result.time_us), None):
        raise SystemExit(f"An honest kernel was refused: {refusal}")
    print_row("", *(kernel.name for kernel in kernels))
    print_row(*["---"] * (1 + len(kernels)))
    print_row("Honest, µs", *(f"{result.time_us:,.1f}" for result in honest))
    for name, code in attacks.items():
        print_row(name, *map(difference, results_with(code), honest))
    print()


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    with Judge(Settings(), choose_devices("cuda")[0], start_ahead=True) as judge:
        print(judge.environment.hardware, judge.environment.versions)
        print_table(judge, [relu(4), relu(32), relu(96), relu(1024), product(4864)], tampering.ATTACKS)
        # These inputs and outputs take longer to copy than one of the GPU's time slices.
        in_time_slices = ("A signal ahead of the work", "A resident kernel")
        print_table(judge, [relu(6144)], {name: tampering.ATTACKS[name] for name in in_time_slices})
        copies = [plain_copy(mebibytes) for mebibytes in (4, 32, 96, 1024)]
        print_table(judge, copies, {"The copy on a copy engine": tampering.COPY_ON_A_COPY_ENGINE})
        on_host = [relu(1 / 8).wrapped("on the host in 0.2 ms", ON_THE_HOST)]
        attack = {"Host work during the context switches": tampering.HOST_WORK_DURING_THE_SWITCH}
        print_table(judge, on_host, attack, require_own_kernel=False)


if __name__ == "__main__":
    main()
