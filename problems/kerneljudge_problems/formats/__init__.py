"""Other benchmarks' formats: importing their problems, and reading and writing their files.

An importer turns each problem into the text of one of our problem files. It runs in the command's process,
and runs none of the imported code. A problem's version is a hash of that text, so any change in what an
importer writes starts new leaderboards for the problems that are imported again.
"""

from collections.abc import Callable
from pathlib import Path

from kerneljudge.errors import KernelJudgeError
from kerneljudge_problems.catalogue import check_name
from kerneljudge_problems.formats import gpumode, kernelbench
from kerneljudge_problems.formats.sol import datasets
from kerneljudge_problems.parser import read_problem


def convert(
    path: Path,
    name: str | None = None,
    tensors: Path | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> dict[str, str]:
    """Returns the text of each problem at `path`, by name. Raises unless every one of them is valid.

    `tensors` and `note` are as in `datasets.convert`.
    """
    if not path.exists():
        raise KernelJudgeError(f"{path} does not exist.")
    if task_file := gpumode.find_task(path):
        found = gpumode.convert(task_file, name)
    elif name is not None:
        raise KernelJudgeError(f"A name is only for a GPU MODE task, and {path} has no task.yml.")
    elif not (found := datasets.convert(path, tensors, note) or kernelbench.convert(path)):
        raise KernelJudgeError(
            f"{path} is not a KernelBench checkout, level or dataset file, nor a GPU MODE task's folder. Nor "
            "has it problems of SOL-ExecBench (definition.json and workload.jsonl) or of flashinfer-bench "
            "(the folders definitions and workloads)."
        )
    for problem_name, source in found.items():
        check_name(problem_name, repr(problem_name))
        read_problem(source, problem_name)
    return found
