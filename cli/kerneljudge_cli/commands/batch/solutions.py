"""Judging Solutions of SOL-ExecBench or flashinfer-bench: each under its benchmark's rule, and under ours."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from kerneljudge import KernelJudgeError, Origin, ProblemDetail, Result, SubmissionRequest, Verdict
from kerneljudge._shared.files import read_source
from kerneljudge.models.base import Model
from kerneljudge.models.files import MAX_FILES_CHARS
from kerneljudge.settings import Settings
from kerneljudge_cli.commands.batch.journal import Journal, JournalEntry
from kerneljudge_cli.connection import Connection, connect
from kerneljudge_cli.display import note_skipped, one_line, out, table, warn
from kerneljudge_cli.request_args import make_request
from kerneljudge_cli.workloads import judge_workloads, write_traces
from kerneljudge_problems.formats.sol.datasets import DEFINITION_FILE, name_of
from kerneljudge_problems.formats.sol.solutions import Solution, looks_like_solution, read_solution
from kerneljudge_problems.formats.sol.traces import WorkloadOutcome

_MAX_FILE_BYTES = 8 * MAX_FILES_CHARS
_WORKLOADS_AT_ONCE = 2
_TRACES = Path("traces", "kerneljudge")


class JudgedSolution(JournalEntry):
    """A solution's results under both rules."""

    problem: str
    benchmark: Result
    """The result under its benchmark's rule."""
    strict: Result
    """The result under all of our checks."""
    workloads: list[WorkloadOutcome]
    """The outcome of each workload under the benchmark's rule."""

    @property
    def is_final(self) -> bool:
        return self.strict.verdict.judges_submission and all(
            one.verdict.judges_submission for one in self.workloads
        )

    @property
    def difference(self) -> str | None:
        """The message of the refusal, if only one of the rules accepts the solution."""
        if self.benchmark.is_accepted == self.strict.is_accepted:
            return None
        return (self.benchmark if self.strict.is_accepted else self.strict).message


class SolutionsSummary(Model):
    """What `batch --json` prints for solutions."""

    solutions: list[JudgedSolution]
    invalid: dict[str, str]
    """For each file that could not be sent, the reason."""
    folder: Path
    """The folder that the results and the Traces were written to."""


@dataclass(frozen=True)
class _Item:
    """A solution that is ready to be sent."""

    file: str
    key: str
    name: str
    request: SubmissionRequest
    origin: Origin


def find_solutions(path: Path) -> list[Path]:
    """Returns the Solution files at `path`. In a data set, only its `solutions` folder is searched."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".json" and _holds_solution(path) else []
    root = path / "solutions" if (path / "definitions").is_dir() else path
    files = [file for file in sorted(root.rglob("*.json")) if file.name != DEFINITION_FILE]
    files = [file for file in files if not any(p.startswith(".") for p in file.relative_to(root).parts)]
    if solutions := list(filter(_holds_solution, files)):
        note_skipped([file.relative_to(path) for file in sorted({*files} - {*solutions})], "not a Solution")
    return solutions


def judge_solutions(
    settings: Settings, files: list[Path], folder: Path, request_fields: Mapping[str, Any], *, jobs: int
) -> SolutionsSummary:
    """Judges the solutions that the journal in `folder` lacks, and writes each one's Traces."""
    journal, invalid = Journal(folder, JudgedSolution), dict[str, str]()
    with connect(settings) as service:
        items = list(_read_items(service, files, request_fields, invalid))
        finished = set() if request_fields["fresh"] else journal.final_keys()
        remaining = [item for item in items if item.key not in finished]
        journal.add_each(service, partial(_judge, service), remaining, total=len(items), jobs=jobs)
    judged = [journal.entries[item.key].model_copy(update={"file": item.file}) for item in items]
    for item, entry in zip(items, judged, strict=True):
        write_traces(folder / _traces_file(item), entry.workloads, item.origin, item.name)
    return SolutionsSummary(solutions=judged, invalid=invalid, folder=folder)


def print_summary(summary: SolutionsSummary) -> None:
    rows = table(
        "Solution", "Its benchmark's rule", "Workloads", "Speed-up", "kerneljudge's", numeric=range(2, 4)
    )
    for one in summary.solutions:
        passed = sum(outcome.verdict is Verdict.ACCEPTED for outcome in one.workloads)
        speedup = f"{one.benchmark.speedup:.3g}x" if one.benchmark.speedup else ""
        counts = f"{passed} of {len(one.workloads)}"
        rows.add_row(one_line(one.file), one.benchmark.verdict, counts, speedup, one.strict.verdict)
    if summary.solutions:
        out.print(rows)
    for one in summary.solutions:
        if one.difference:
            verdicts = f"{one.benchmark.verdict} by its rule, {one.strict.verdict} by ours"
            out.print(one_line(f"{one.file}: {verdicts}. {one.difference}", 600), soft_wrap=True)
    for file, reason in summary.invalid.items():
        warn(one_line(f"{file}: {reason}", 600))
    if unjudged := sum(not one.is_final for one in summary.solutions):
        out.print(
            f"{unjudged} got no verdict on some workload. Run this again to retry them.", style="yellow"
        )
    out.print(
        f"The results are in {summary.folder}. Timed and refused workloads have Traces in {_TRACES}.",
        soft_wrap=True,
    )


def _holds_solution(file: Path) -> bool:
    try:
        is_small = file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES
        return is_small and looks_like_solution(json.loads(read_source(file)))
    except (KernelJudgeError, ValueError, RecursionError):
        return False


def _read_items(
    service: Connection, files: list[Path], request_fields: Mapping[str, Any], invalid: dict[str, str]
) -> Iterator[_Item]:
    """Yields each solution that can be sent, and adds the others to `invalid`."""
    known, detail_of = {problem.name for problem in service.client.problems()}, cache(service.client.problem)
    first_with_name: dict[tuple[str, str], Path] = {}
    for file in files:
        try:
            solution = read_solution(file)
            problem: ProblemDetail = detail_of(request_fields["problem"] or _problem_of(solution, known))
            if problem.origin is None:
                raise KernelJudgeError(f"{problem.name} is not from SOL-ExecBench or flashinfer-bench.")
            if (first := first_with_name.setdefault((problem.name, solution.name), file)) != file:
                raise KernelJudgeError(
                    f"It has the name of {first}, so their Traces could not be told apart."
                )
            fields = {**request_fields, **solution.request_fields(file.parent), "problem": problem.name}
            request = make_request(**fields)
            if max(request.cases, default=0) >= len(problem.cases):
                raise KernelJudgeError(
                    f"{problem.name} has only the workloads 0 to {len(problem.cases) - 1}."
                )
        except KernelJudgeError as error:
            invalid[str(file)] = str(error)
        else:
            judged = request.model_dump_json(exclude={"fresh"}) + problem.version
            key = hashlib.sha256(judged.encode()).hexdigest()
            yield _Item(str(file), key, solution.name, request, problem.origin)


def _problem_of(solution: Solution, known: set[str]) -> str:
    """Returns the problem with the solution's definition, from its own benchmark if that has one."""
    names = [
        name_of(benchmark, solution.definition) for benchmark in (solution.benchmark, "sol", "flashinfer")
    ]
    if found := next((name for name in names if name in known), None):
        return found
    raise KernelJudgeError(
        f"There is no problem {names[0]}. Run `kerneljudge problems import` on its data set."
    )


def _judge(service: Connection, item: _Item) -> JudgedSolution:
    """The Traces have the times, so our rule times a solution only if it is to compete."""
    request = item.request
    strict = service.evaluate(request if request.compete else request.model_copy(update={"mode": "verify"}))
    lenient = request.model_copy(update={"checks": "sol"})
    result = service.evaluate(lenient)
    outcomes = judge_workloads(service.evaluate, lenient, result, item.origin, _WORKLOADS_AT_ONCE)
    return JudgedSolution(
        file=item.file,
        key=item.key,
        problem=str(request.problem),
        benchmark=result,
        strict=strict,
        workloads=outcomes,
    )


def _traces_file(item: _Item) -> Path:
    """A solution's name may be any text, so one that is no plain file name gets a hash."""
    plain = re.sub(r"[^\w.-]|^\.", "_", item.name, flags=re.ASCII)[:150]
    suffix = "" if plain == item.name else f"-{hashlib.sha256(item.name.encode()).hexdigest()[:8]}"
    return _TRACES / str(item.request.problem) / f"{plain}{suffix}.jsonl"
