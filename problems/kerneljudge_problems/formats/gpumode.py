"""A GPU MODE task's folder. Its Python files travel inside the problem, and its own checker judges."""

import contextlib
from pathlib import Path
from typing import Literal

import yaml
from pydantic import Field, ValidationError

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.base import Model
from kerneljudge.models.results import Parameters
from kerneljudge_problems.declaration import distinct

_SUBMISSION = "@SUBMISSION@"

_CODE = """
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


class _File(Model):
    name: str
    source: str


class _Config(Model):
    main: str | None = None


class _Task(Model):
    lang: str
    description: str = ""
    files: list[_File]
    config: _Config = _Config()
    tests: list[Parameters] = []
    benchmarks: list[Parameters] = Field(min_length=1)
    ranking_by: Literal["last", "mean", "geom"] = "last"
    multi_gpu: bool = False


def find_task(path: Path) -> Path | None:
    file = path if path.name == "task.yml" else path / "task.yml"
    return file if file.is_file() else None


def convert(task_file: Path, name: str | None) -> dict[str, str]:
    task, folder = _read_task(task_file), task_file.resolve().parent
    modules = _modules(task, folder)
    leaderboard = name or _leaderboard_of(folder)
    # Published solutions name the task's folder too.
    names = list(dict.fromkeys(filter(None, [leaderboard, folder.name.removesuffix("_py"), folder.name])))
    name = names[0]
    timed = _cases(task.benchmarks[-1:] if task.ranking_by == "last" else task.benchmarks)
    declaration = {
        "entry": "custom_kernel",
        "cases": timed,
        "untimed_cases": [case for case in _cases(task.tests + task.benchmarks) if case not in timed],
        "needs_gpu": "cuda" in modules["reference"] and "is_available" not in modules["reference"],
        "unvaried_arguments": [0],  # Its checker's tolerance is for its own inputs.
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
        _CODE,
    ]
    return {f"gpumode/{name}": "\n\n".join(lines)}


def _read_task(file: Path) -> _Task:
    try:
        task = _Task.model_validate(yaml.safe_load(read_source(file)))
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


def _modules(task: _Task, folder: Path) -> dict[str, str]:
    modules = {}
    for file in task.files:
        if file.source != _SUBMISSION and file.name != task.config.main:
            source = (folder / file.source).resolve()
            # What a task names is shown to every submitter, so it must not be just any file of the host's.
            if source.suffix != ".py" or not file.name.endswith(".py"):
                raise KernelJudgeError(f"The task in {folder} needs {file.source}, which is no Python file.")
            modules[file.name.removesuffix(".py")] = read_source(source)
    if "reference" not in modules:
        raise KernelJudgeError(f"The task in {folder} does not list reference.py among its files.")
    return modules


def _cases(cases: list[Parameters]) -> list[Parameters]:
    """Without their seeds, since ours are secret, and so without repeats."""
    return distinct([{key: value for key, value in case.items() if key != "seed"} for case in cases])


def _leaderboard_of(folder: Path) -> str | None:
    """The name that a competition's file, one or two folders up, gives the task."""
    for root in folder.parents[:2]:
        for file in sorted(root.glob("*.yaml")):
            with contextlib.suppress(KernelJudgeError, yaml.YAMLError, LookupError, TypeError):
                for problem in yaml.safe_load(read_source(file))["problems"]:
                    if (root / problem["directory"]).resolve() == folder:
                        return str(problem["name"])
    return None
