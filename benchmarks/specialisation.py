"""What Triton gains from knowing that pointers are aligned and that sizes are divisible by 16."""

import secrets

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_problems.catalogue import Catalogue, example
from kerneljudge_worker.device.nvml import choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task

PROBLEM = "matmul_square"
UNKNOWN = {"both": "[]", "only sizes": "POINTERS", "only alignment": "SIZES", "neither": "POINTERS + SIZES"}
"""The facts that the example hides from Triton, under a label for those that stay known."""


def main() -> None:
    source, problem = example(PROBLEM, "triton_unspecialised"), Catalogue().get(PROBLEM).source
    with Judge(Settings(), choose_devices("cuda")[0]) as judge:
        times_us = {}
        for known, unknown in UNKNOWN.items():
            edited = source.replace("UNKNOWN = POINTERS + SIZES", f"UNKNOWN = {unknown}")
            request = SubmissionRequest(problem=PROBLEM, source=edited)
            result = judge.evaluate(Task(request, problem, secrets.token_hex(32)))
            assert result.time_us, result.message
            times_us[known] = result.time_us
            print(
                f"{known:15} {result.time_us:8.1f} µs, {result.time_us / times_us['both']:.2f}x", flush=True
            )


if __name__ == "__main__":
    main()
