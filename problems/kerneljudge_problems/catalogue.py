"""The catalogue of named problems: the bundled ones, the imported ones, and a maintainer's own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from kerneljudge._shared.files import read_source
from kerneljudge.errors import KernelJudgeError, suggestion
from kerneljudge.models.problems import ProblemDetail, ProblemSummary
from kerneljudge.models.results import Device
from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_problems.parser import CHECKER, InvalidProblem, ProblemFile, declares_problem, read_problem
from kerneljudge_problems.statement import signature_of, write_statement

_BUNDLED = Path(__file__).parent / "bundled"
_EXAMPLES = Path(__file__).parent / "examples"
_SHARED_EXAMPLES = {"matmul_transformer": "matmul_square"}
"""For each problem that has no example submissions of its own, the problem whose examples it uses."""
_MAX_NAME_CHARS = 200


class UnknownProblem(KernelJudgeError):
    """The error raised for a name that no problem has."""


class Catalogue:
    """The problems that can be submitted to, by name.

    Each file is a problem, named after its path. Of two with the same name, the one in `folder` wins over an
    imported one, and that over a bundled one.
    """

    def __init__(self, folder: Path | None = None, imported: Path | None = None) -> None:
        if folder is not None and not folder.is_dir():
            raise KernelJudgeError(f"The problems folder {folder} does not exist.")
        roots = filter(None, (_BUNDLED, imported, folder))
        self._problems = {name: problem for root in roots for name, problem in _read_folder(root)}

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Returns the catalogue of the bundled problems and those in the settings' folders."""
        return cls(settings.problems_dir, settings.imports_dir)

    @classmethod
    def of_sources(cls, sources: Mapping[str, str]) -> Self:
        """Returns a catalogue of only the given problems, from a mapping of names to their text."""
        catalogue = cls.__new__(cls)
        catalogue._problems = {name: read_problem(source, name) for name, source in sources.items()}
        return catalogue

    def names(self) -> list[str]:
        """Returns the names in natural order, so that `set/9` comes before `set/10`."""
        return sorted(self._problems, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))

    def get(self, name: str) -> ProblemFile:
        """Returns a problem, or raises `UnknownProblem` with a suggestion."""
        if name not in self._problems:
            hint = suggestion(name, self._problems) or " `kerneljudge problems` lists them."
            raise UnknownProblem(f"There is no problem named {name[:200]!r}.{hint}")
        return self._problems[name]

    def versions(self) -> dict[str, str]:
        return {name: problem.version for name, problem in self._problems.items()}

    def check_request(self, request: SubmissionRequest) -> None:
        """Raises if a request names an unknown problem, or asks for something that the problem lacks."""
        if request.problem is None:
            return
        problem = self.get(request.problem)
        if request.sweep and not problem.declaration.sweep:
            others = ", ".join(name for name in self.names() if self._problems[name].declaration.sweep)
            raise KernelJudgeError(f"The problem {request.problem!r} has no sweep. These have one: {others}.")
        if objection := objection_to(request, problem, ["cuda", "cpu"]):
            raise KernelJudgeError(objection)

    def summaries(self) -> list[ProblemSummary]:
        return [self._summary(name) for name in self.names()]

    def detail(self, name: str, hardware: Sequence[str] = ()) -> ProblemDetail:
        """Returns a problem as the API shows it, with a statement that names `hardware`."""
        problem = self.get(name)
        return ProblemDetail(
            **self._summary(name).model_dump(),
            cases=problem.declaration.cases_on("cuda"),
            cpu_cases=problem.declaration.cases_on("cpu"),
            statement=write_statement(name, problem, hardware),
            signature=signature_of(problem),
            hardware=list(hardware),
            sweep=problem.declaration.series(),
            origin=problem.declaration.origin,
        )

    def _summary(self, name: str) -> ProblemSummary:
        problem = self.get(name)
        return ProblemSummary(
            name=name,
            version=problem.version,
            summary=problem.description.partition("\n")[0],
            entry=problem.declaration.submission_entries[0],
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


def _read_folder(root: Path) -> Iterator[tuple[str, ProblemFile]]:
    """Yields the name and content of each problem under `root`.

    A subfolder may hold other files too, such as solutions. So there, an invalid file is skipped unless it
    declares a `PROBLEM`.
    """
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        if any(part.startswith(("_", ".")) for part in parts):
            continue
        name, source = "/".join(parts), ""
        try:
            problem = read_problem(source := read_source(path), name)
            check_name(name, path)
        except KernelJudgeError:
            if len(parts) == 1 or declares_problem(source):
                raise
        else:
            yield name, problem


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
