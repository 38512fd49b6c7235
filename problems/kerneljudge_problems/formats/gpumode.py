"""Importing a GPU MODE task's folder.

The task's Python files are embedded in the problem, and the task's own checker judges the outputs.
"""

import contextlib
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field, ValidationError

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge.models.cases import Parameters
from kerneljudge_problems.declaration import distinct

_SUBMISSION_PLACEHOLDER = "@SUBMISSION@"

# This text, with its comments, is part of every imported problem and so of its version.
_ADAPTER_CODE = """
def custom_kernel(data):
    global returned_type
    output = ref_kernel(data)
    returned_type = type(output)
    return output


def get_inputs(**case):
    # A timed case has too many seeds to tabulate its answers. The others have small ones, since some tasks
    # put the seed into their values, and large ones would blunt their checkers.
    seed = random.randrange(2**31 if case in PROBLEM.cases else 2**14)
    return [generate_input(**case, seed=seed)]


def check_outputs(arguments, outputs):
    output = returned_type(outputs) if returned_type in (tuple, list) else outputs[0]
    verdict = check_implementation(arguments[0], output)
    is_right, message = verdict if isinstance(verdict, tuple) else (not verdict, verdict)
    return None if is_right else message or "The output is wrong."
"""


class _TaskFile(Model):
    """An entry of `files` in task.yml: a file's name as the task imports it, and its path."""

    name: str
    source: str


class _TaskConfig(Model):
    """The `config` section of task.yml. `main` is GPU MODE's own evaluation script, which is not imported."""

    main: str | None = None


class _TaskDefinition(Model):
    """The fields of task.yml that the import uses."""

    lang: str
    description: str = ""
    files: list[_TaskFile]
    config: _TaskConfig = _TaskConfig()
    tests: list[Parameters] = []
    benchmarks: list[Parameters] = Field(min_length=1)
    ranking_by: Literal["last", "mean", "geom"] = "last"
    multi_gpu: bool = False


def find_task(path: Path) -> Path | None:
    """Returns the task.yml that `path` is or contains, or None if there is none."""
    file = path if path.name == "task.yml" else path / "task.yml"
    return file if file.is_file() else None


def convert(task_file: Path, name: str | None) -> dict[str, str]:
    """Returns a mapping with one entry: the name of the task's problem, and its text."""
    task, folder = _read_task(task_file), task_file.resolve().parent
    modules = _read_modules(task, folder)
    leaderboard = name or _leaderboard_of(folder)
    # Some published solutions give the name of the task's folder as their leaderboard.
    names = list(dict.fromkeys(filter(None, [leaderboard, folder.name.removesuffix("_py"), folder.name])))
    name = names[0]
    timed = _without_seeds(task.benchmarks[-1:] if task.ranking_by == "last" else task.benchmarks)
    declaration = {
        "entry": "custom_kernel",
        "cases": timed,
        "untimed_cases": [case for case in _without_seeds(task.tests + task.benchmarks) if case not in timed],
        "needs_gpu": "cuda" in modules["reference"] and "is_available" not in modules["reference"],
        "unvaried_arguments": [0],  # The checker's tolerance suits only the task's own inputs.
        "writable_arguments": [0],
        "leaderboards": names if leaderboard else [],
        "modules": modules,
    }
    description = task.description.strip() or f"GPU MODE's task {name}."
    lines = [
        repr(description),
        "import random\n\nfrom reference import check_implementation, generate_input, ref_kernel",
        "from kerneljudge_problems import Problem",
        "PROBLEM = Problem(\n"
        + "".join(f"    {key}={value!r},\n" for key, value in declaration.items())
        + ")",
        _ADAPTER_CODE,
    ]
    return {f"gpumode/{name}": "\n\n".join(lines)}


def _read_task(file: Path) -> _TaskDefinition:
    try:
        task = _TaskDefinition.model_validate(yaml.safe_load(read_source(file)))
    except yaml.YAMLError as error:
        raise KernelJudgeError(f"{file} is not YAML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise KernelJudgeError(
            f"{file}, {'.'.join(map(str, first['loc'])) or 'the top'}: {first['msg']}."
        ) from None
    if task.lang != "py":
        raise KernelJudgeError(f"{file} has lang {task.lang!r}. Only Python tasks can be imported.")
    if task.multi_gpu:
        raise KernelJudgeError(f"{file} is for several GPUs. Only single-GPU tasks can be imported.")
    return task


def _read_modules(task: _TaskDefinition, folder: Path) -> dict[str, str]:
    """Returns the text of the task's Python files by module name, except the submission and main script."""
    modules = {}
    for file in task.files:
        if file.source != _SUBMISSION_PLACEHOLDER and file.name != task.config.main:
            source = (folder / file.source).resolve()
            # Every submitter is shown these files, so a task must not be able to name any file on the host.
            if source.suffix != ".py" or not file.name.endswith(".py"):
                raise KernelJudgeError(f"The task in {folder} needs {file.source}, which is no Python file.")
            modules[file.name.removesuffix(".py")] = read_source(source)
    if "reference" not in modules:
        raise KernelJudgeError(f"The task in {folder} does not list reference.py among its files.")
    return modules


def _without_seeds(cases: list[Parameters]) -> list[Parameters]:
    """Returns the distinct cases without their seeds, since we use secret seeds."""
    return distinct([{key: value for key, value in case.items() if key != "seed"} for case in cases])


def _leaderboard_of(folder: Path) -> str | None:
    """Returns the name that a competition's YAML file, one or two folders up, gives the task."""
    for root in folder.parents[:2]:
        for file in sorted(root.glob("*.yaml")):
            with contextlib.suppress(KernelJudgeError, yaml.YAMLError, LookupError, TypeError):
                for problem in yaml.safe_load(read_source(file))["problems"]:
                    if (root / problem["directory"]).resolve() == folder:
                        return str(problem["name"])
    return None
