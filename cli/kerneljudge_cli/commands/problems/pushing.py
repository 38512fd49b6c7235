"""The maintainers' commands that change a running service's problems."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import KernelJudgeError, PushedProblem
from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.commands.problems import importing
from kerneljudge_cli.display import out, print_json, progress, warn
from kerneljudge_problems.formats import Collected, Columns, ImportOptions, collect

_ProblemName = Annotated[str, typer.Argument(help="The problem's name.", metavar="NAME")]
_TIME_HELP = "in UTC unless it has a time zone, such as 2030-03-01T12:00. `none` removes it."
_Opens = Annotated[
    str | None, typer.Option(help=f"When users can first see it, {_TIME_HELP}", metavar="TIME")
]
_Closes = Annotated[str | None, typer.Option(help=f"The deadline for ranking, {_TIME_HELP}", metavar="TIME")]
_Reason = Annotated[str | None, typer.Option(help="Why it changes. The leaderboard shows this.")]

_PROBLEMS_PER_REQUEST = 1000
_CHARS_PER_REQUEST = 16 << 20
_MAX_NAMED, _MAX_FAULTS_SHOWN = 5, 20
_NEXT_STEPS = {
    "replaced": "Its earlier results stay on the old board until you run `kerneljudge rescore {}`.",
    "drafted": "Only maintainers see a draft. `kerneljudge problems release {}` makes it current.",
}


class _PushOutput(Model):
    """What `problems push --json` prints."""

    problems: list[PushedProblem]
    faults: list[str]


def push(
    paths: Annotated[list[Path], typer.Argument(help=importing.PATH_HELP)],
    draft: Annotated[bool, typer.Option("--draft", help="Let only maintainers see and try them.")] = False,
    opens: _Opens = None,
    closes: _Closes = None,
    reason: _Reason = None,
    name: importing.Name = None,
    prefix: importing.Prefix = None,
    name_column: importing.NameColumn = None,
    source_column: importing.SourceColumn = None,
    entry_column: importing.EntryColumn = None,
    tensors: importing.Tensors = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Add or replace problems on a running service. A faulty one is left out, and the exit code is then 1."""
    columns = Columns(name_column, source_column, entry_column)
    found = _collect_all(paths, ImportOptions(name, prefix, columns, tensors, warn))
    pushed: list[PushedProblem] = []
    with options.make_client(url, as_maintainer=True) as client, progress("pushing") as show:
        for some in _in_requests(found.sources):
            pushed += client.put_problems(some, draft=draft, reason=reason, **_times(opens, closes))
            show(f"pushed {len(pushed):,} of {len(found.sources):,}")
    faults = found.faults + [f"{one.name}: {one.error}" for one in pushed if one.error]
    print_json(_PushOutput(problems=pushed, faults=faults)) if as_json else _print_outcomes(pushed, faults)
    raise typer.Exit(1 if faults else 0)


def release(
    name: _ProblemName,
    version: Annotated[
        str | None, typer.Option(help="A version that the problem has had, in place of its draft.")
    ] = None,
    opens: _Opens = None,
    closes: _Closes = None,
    reason: _Reason = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a problem's draft, or one of its earlier versions, the current one."""
    with options.make_client(url, as_maintainer=True) as client:
        if (version := version or client.problem(name).draft_version) is None:
            raise KernelJudgeError(f"{name} has no draft. Name another of its versions with --version.")
        pushed = client.put_problem(name, version=version, reason=reason, **_times(opens, closes))
    print_json(pushed) if as_json else _print_outcomes([pushed], [])


def schedule(
    name: _ProblemName,
    opens: _Opens = None,
    closes: _Closes = None,
    reason: _Reason = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Set when a problem opens, and its deadline. Later submissions are judged, but not ranked."""
    if not (times := _times(opens, closes)):
        raise KernelJudgeError("Give --opens, --closes or both.")
    with options.make_client(url, as_maintainer=True) as client:
        pushed = client.put_problem(name, reason=reason, **times)
        problem = client.problem(name)
    if as_json:
        return print_json(pushed)
    start, end = (time and f"{time:%Y-%m-%d %H:%M:%S} UTC" for time in (problem.opens_at, problem.closes_at))
    return out.print(
        f"{name} is {problem.state}. Opening: {start or 'none'}. Deadline: {end or 'none'}.", soft_wrap=True
    )


def retire(
    name: _ProblemName,
    draft: Annotated[bool, typer.Option("--draft", help="Discard only the problem's draft.")] = False,
    url: options.Url = None,
) -> None:
    """Stop serving a problem. Its leaderboards remain, and a push brings it back."""
    with options.make_client(url, as_maintainer=True) as client:
        client.retire_problem(name, draft=draft)
    out.print(f"{name} has no draft now." if draft else f"{name} is retired.")


def _times(opens: str | None, closes: str | None) -> dict[str, str | None]:
    given = {"opens_at": opens, "closes_at": closes}
    return {key: None if time.lower() == "none" else time for key, time in given.items() if time is not None}


def _collect_all(paths: list[Path], import_options: ImportOptions) -> Collected:
    together = Collected()
    for path in paths:
        found = collect(path, import_options)
        together.faults += found.faults
        for name, source in found.sources.items():
            if together.sources.setdefault(name, source) != source:
                raise KernelJudgeError(f"{path} and an earlier path have different problems named {name!r}.")
    return together


def _in_requests(sources: dict[str, str]) -> Iterator[dict[str, str]]:
    """Splits the problems into groups that each fit into one request."""
    group, chars = dict[str, str](), 0
    for name, source in sources.items():
        if group and (len(group) == _PROBLEMS_PER_REQUEST or chars + len(source) > _CHARS_PER_REQUEST):
            yield group
            group, chars = {}, 0
        group[name], chars = source, chars + len(source)
    if group:
        yield group


def _print_outcomes(pushed: list[PushedProblem], faults: list[str]) -> None:
    by_outcome = defaultdict(list)
    for one in pushed:
        by_outcome[one.outcome].append(one)
    by_outcome.pop("refused", None)
    for outcome, some in by_outcome.items():
        named = ", ".join(f"{one.name} (version {one.version})" for one in some[:_MAX_NAMED])
        more = f" and {len(some) - _MAX_NAMED:,} more" if len(some) > _MAX_NAMED else ""
        out.print(f"{outcome.capitalize()} {len(some):,}: {named}{more}.", soft_wrap=True)
        if outcome in _NEXT_STEPS:
            out.print(_NEXT_STEPS[outcome].format(some[0].name if len(some) == 1 else "NAME"), soft_wrap=True)
    for fault in faults[:_MAX_FAULTS_SHOWN]:
        warn(f"Left out. {fault}")
    if len(faults) > _MAX_FAULTS_SHOWN:
        warn(f"{len(faults):,} are left out in all. --json lists them.")
