"""The named problems: the bundled ones, and a maintainer's own folder."""

import re
from pathlib import Path

from kerneljudge.errors import KernelJudgeError, suggestion
from kerneljudge.files import read_source
from kerneljudge.problems import ProblemDetail, ProblemSummary
from kerneljudge_problems.reading import InvalidProblem, ProblemFile, read_problem
from kerneljudge_problems.statement import write_statement

_BUNDLED = Path(__file__).parent / "bundled"
_EXAMPLES = Path(__file__).parent / "examples"


class UnknownProblem(KernelJudgeError):
    """No problem has that name."""


class Catalogue:
    """Each file is a problem named after it. One in `folder` replaces a bundled one of the same name."""

    def __init__(self, folder: Path | None = None) -> None:
        if folder is not None and not folder.is_dir():
            raise KernelJudgeError(f"The problems folder {folder} does not exist.")
        paths = [path for root in (_BUNDLED, folder) if root for path in root.glob("[!_.]*.py")]
        for path in paths:
            if not re.fullmatch(r"[\w.-]+", path.stem):
                raise InvalidProblem(f"Rename {path}: a name has only letters, digits, '_', '.' and '-'.")
        self._problems = {path.stem: read_problem(read_source(path), path.stem) for path in paths}

    def get(self, name: str) -> ProblemFile:
        if name not in self._problems:
            hint = suggestion(name, self._problems) or " `kerneljudge problems` lists them."
            raise UnknownProblem(f"There is no problem named {name[:200]!r}.{hint}")
        return self._problems[name]

    def summaries(self) -> list[ProblemSummary]:
        return [self._summary(name) for name in sorted(self._problems)]

    def detail(self, name: str) -> ProblemDetail:
        problem = self.get(name)
        return ProblemDetail(
            **self._summary(name).model_dump(),
            cases=problem.declaration.cases_on("cuda"),
            cpu_cases=problem.declaration.cases_on("cpu"),
            statement=write_statement(name, problem),
        )

    def _summary(self, name: str) -> ProblemSummary:
        problem = self.get(name)
        return ProblemSummary(
            name=name,
            version=problem.version,
            summary=problem.description.partition("\n")[0],
            entry=problem.declaration.submission_entries[0],
        )


def example(problem: str, name: str) -> str:
    """The source of a bundled example submission, such as `example("mixed_gemm", "triton_right")`."""
    known = {f"{path.parent.name}/{path.stem}": path for path in _EXAMPLES.glob("*/*.py")}
    wanted = f"{problem}/{name}"
    if wanted not in known:
        raise KernelJudgeError(f"There is no example {wanted!r}. There are: {', '.join(sorted(known))}.")
    return read_source(known[wanted])
