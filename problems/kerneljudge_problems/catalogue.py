"""Named problems in files: the bundled ones, the imported ones, and a maintainer's own."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Self

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError, suggestion
from kerneljudge.models.problems import ProblemDetail, ProblemSummary
from kerneljudge.models.results import Device
from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_problems.parser import CHECKER, InvalidProblem, ProblemFile, read_problem
from kerneljudge_problems.statement import signature_of, write_statement

_BUNDLED = Path(__file__).parent / "bundled"
_EXAMPLES = Path(__file__).parent / "examples"
_SHARED_EXAMPLES = {"matmul_transformer": "matmul_square"}
"""For each problem that has no example submissions of its own, the problem whose examples it uses."""
_MAX_NAME_CHARS = 200
FOLDER_KINDS = ("bundled", "imported", "own")
"""The folders that hold problems. A file in a later one wins over one of the same name in an earlier."""


class UnknownProblem(KernelJudgeError):
    """The error raised for a name that no problem has."""

    @classmethod
    def named(cls, name: str, similar: Iterable[str]) -> Self:
        """Returns the error, which suggests the closest of the `similar` names."""
        hint = suggestion(name, similar) or " `kerneljudge problems` lists them."
        return cls(f"There is no problem named {name[:200]!r}.{hint}")


class Catalogue:
    """The problems in this host's files, by name. A service has its own in its database.

    Each file is a problem, named after its path. Of two with the same name, the one in `folder` wins over an
    imported one, and that over a bundled one. A file is read only when it is needed, so a broken one stops
    only itself.
    """

    def __init__(self, folder: Path | None = None, imported: Path | None = None) -> None:
        roots = problem_folders(folder, imported).values()
        self._paths = {name: path for root in roots for name, path in find_files(root).items()}

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Returns the catalogue of the bundled problems and those in the settings' folders."""
        return cls(settings.problems_dir, settings.imports_dir)

    def get(self, name: str) -> ProblemFile:
        """Returns a problem. Raises `UnknownProblem` with a suggestion, or what is wrong with its file."""
        if name not in self._paths:
            raise UnknownProblem.named(name, self._paths)
        check_name(name, self._paths[name])
        return read_problem(read_source(self._paths[name]), name)

    def read_all(
        self, note: Callable[[str], None] = lambda _: None, prefix: str = ""
    ) -> dict[str, ProblemFile]:
        """Returns the problems whose names begin with `prefix`, in natural order.

        `note` is told what is wrong with each broken one.
        """
        problems = {}
        for name in sorted((name for name in self._paths if name.startswith(prefix)), key=natural_order):
            try:
                problems[name] = self.get(name)
            except KernelJudgeError as error:
                if is_meant_as_problem(name, self._paths[name]):
                    note(str(error))
        return problems

    def names(self) -> list[str]:
        return list(self.read_all())


def problem_folders(folder: Path | None, imported: Path | None) -> dict[str, Path]:
    """Returns the folders of problems that exist, by their kind, in the order of `FOLDER_KINDS`."""
    if folder is not None and not folder.is_dir():
        raise KernelJudgeError(f"The problems folder {folder} does not exist.")
    roots = zip(FOLDER_KINDS, (_BUNDLED, imported, folder), strict=True)
    return {kind: root for kind, root in roots if root and root.is_dir()}


def find_files(root: Path) -> dict[str, Path]:
    """Returns the Python files under `root`, each by the name that it would have as a problem."""
    parts = {path: path.relative_to(root).with_suffix("").parts for path in sorted(root.rglob("*.py"))}
    return {
        "/".join(names): path
        for path, names in parts.items()
        if not any(name.startswith(("_", ".")) for name in names)
    }


def is_meant_as_problem(name: str, path: Path) -> bool:
    """Whether a file that is no valid problem deserves a message. A subfolder may hold solutions too."""
    try:
        defined = set(re.findall(r"^(def get_inputs|PROBLEM|class ModelNew)\b", read_source(path), re.M))
    except KernelJudgeError:
        return True
    return "/" not in name or (bool(defined) and "class ModelNew" not in defined)


def natural_order(name: str) -> str:
    """Returns the key by which names are sorted, so that `set/9` comes before `set/10`."""
    return re.sub(r"[0-9]+", lambda number: f"{len(number[0]):03}{number[0]}", name)


def check_request(request: SubmissionRequest, problem: ProblemFile) -> None:
    """Raises if a request asks for something that its problem lacks."""
    if request.sweep and not problem.declaration.sweep:
        hint = f"Of the bundled problems, these have one: {_bundled_with_sweeps()}."
        raise KernelJudgeError(f"The problem {request.problem!r} has no sweep. {hint}")
    if objection := objection_to(request, problem, ["cuda", "cpu"]):
        raise KernelJudgeError(objection)


@cache
def _bundled_with_sweeps() -> str:
    return ", ".join(name for name, problem in Catalogue().read_all().items() if problem.declaration.sweep)


def summary_of(name: str, problem: ProblemFile) -> ProblemSummary:
    entry = problem.declaration.submission_entries[0]
    return ProblemSummary(name=name, version=problem.version, summary=problem.summary, entry=entry)


def detail_of(name: str, problem: ProblemFile, hardware: Sequence[str] = ()) -> ProblemDetail:
    """Returns a problem as the API shows it, with a statement that names `hardware`."""
    return ProblemDetail(
        **summary_of(name, problem).model_dump(),
        cases=problem.declaration.cases_on("cuda"),
        cpu_cases=problem.declaration.cases_on("cpu"),
        statement=write_statement(name, problem, hardware),
        signature=signature_of(problem),
        hardware=list(hardware),
        sweep=problem.declaration.series(),
        origin=problem.declaration.origin,
    )


def objection_to(request: SubmissionRequest, problem: ProblemFile, devices: Sequence[Device]) -> str | None:
    """Returns why the problem cannot be judged as the request asks on any of the devices, or None."""
    declaration = problem.declaration
    has_backward = request.backward or declaration.backward
    if request.destination_passing and (declaration.is_module or has_backward):
        return "Destination passing is only for a problem whose entry is a function, and not with backward."
    if has_backward and problem.has_checker:
        return f"The problem has its own {CHECKER}, which cannot judge gradients."
    count = max(len((declaration.sweep_on if request.sweep else declaration.cases_on)(d)) for d in devices)
    if request.cases and max(request.cases) >= count:
        return f"There is no case {max(request.cases)}. The problem's cases are 0 to {count - 1}."
    return None


def check_name(name: str, where: object) -> None:
    """Raises if `name` is not a valid name for a problem. The message tells the user to rename `where`."""
    if len(name) > _MAX_NAME_CHARS or not re.fullmatch(r"[^\W_][\w.-]*(/[^\W_][\w.-]*)*", name):
        raise InvalidProblem(
            f"Rename {where}: a name starts with a letter or digit, has only those, '_', '.' and '-', "
            f"and is at most {_MAX_NAME_CHARS} long."
        )


def example(problem: str, name: str) -> str:
    """Returns the source of a bundled example submission, such as `example("mixed_gemm", "triton_right")`."""
    if name not in (known := examples_of(problem)):
        others = ", ".join(f"{problem}/{other}" for other in known) or "none for that problem"
        raise KernelJudgeError(f"There is no example {f'{problem}/{name}'!r}. There are: {others}.")
    return read_source(known[name])


def examples_of(problem: str) -> dict[str, Path]:
    """Returns the paths of a problem's bundled example submissions, by name."""
    folder = _SHARED_EXAMPLES.get(problem, problem)
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*/*.py")) if path.parent.name == folder}
