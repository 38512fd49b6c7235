"""Problems from other formats, each turned into the text of one of our files. None of their code is run."""

from pathlib import Path

from kerneljudge.errors import KernelJudgeError
from kerneljudge_problems.catalogue import check_name
from kerneljudge_problems.formats import gpumode, kernelbench
from kerneljudge_problems.parser import read_problem


def convert(path: Path, name: str | None = None) -> dict[str, str]:
    """The problems at `path`, by name. Raises unless every one of them is valid."""
    if not path.exists():
        raise KernelJudgeError(f"{path} does not exist.")
    if task_file := gpumode.find_task(path):
        found = gpumode.convert(task_file, name)
    elif name is not None:
        raise KernelJudgeError(f"A name is only for a GPU MODE task, and {path} has no task.yml.")
    elif not (found := kernelbench.convert(path)):
        raise KernelJudgeError(
            f"{path} is not a KernelBench checkout, level or dataset file, nor a GPU MODE task's folder."
        )
    for problem_name, source in found.items():
        check_name(problem_name, repr(problem_name))
        read_problem(source, problem_name)
    return found
