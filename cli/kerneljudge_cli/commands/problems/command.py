"""`problems`: listing, showing, importing and checking problems."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from kerneljudge import Client, KernelJudgeError
from kerneljudge._shared.files import read_source, write_atomically
from kerneljudge.models.base import Model
from kerneljudge.models.problems import ProblemDetail, ProblemList
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, out, print_json, printable, progress, table, warn
from kerneljudge_cli.request_args import problem_text
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_problems.check_report import ProblemCheck, ShortcutOutcome
from kerneljudge_problems.parser import read_problem

_SHORTCUT_LABELS: dict[ShortcutOutcome, str] = {"fails": "no", "needs_variants": "unvaried", "passes": "yes"}


class _ShowByDefault(TyperGroup):
    """A command group that runs `show` when no subcommand is named, so that `problems NAME` works."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = bool(args) and args[0] in (*self.commands, "--help")
        return super().parse_args(ctx, args if is_named else ["show", *args])


app = typer.Typer(
    cls=_ShowByDefault, help="List problems, show one (`problems NAME`), or import or check problems."
)


class _ImportOutput(Model):
    """What `problems import --json` prints."""

    folder: Path
    problems: list[str]


class _CheckOutput(Model):
    """What `problems check --json` prints."""

    hardware: str
    checks: list[ProblemCheck]


@app.command()
def show(
    name: Annotated[
        str | None, typer.Argument(help="A problem's name, to print its statement. Leave it out for a list.")
    ] = None,
    url: options.Url = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """List the problems, or show one.

    They are a service's if a URL is set, otherwise those installed here.
    """
    settings = options.load_settings(url=url, problems_dir=problems)
    found: ProblemDetail | ProblemList
    if options.has_service_url(settings) and problems is None:
        with Client(settings.url) as client:
            found = client.problem(name) if name else ProblemList(items=client.problems())
    else:
        catalogue = Catalogue.of(settings)
        found = catalogue.detail(name) if name else ProblemList(items=catalogue.summaries())
    if as_json:
        print_json(found)
    elif isinstance(found, ProblemDetail):
        print(found.statement, end="")
    else:
        rows = table("Name", "Define", "Summary")
        for item in found.items:
            rows.add_row(item.name, item.entry, item.summary)
        out.print(rows)


@app.command("import")
def import_problems(
    path: Annotated[
        Path,
        typer.Argument(
            help="A KernelBench checkout, level or dataset, a GPU MODE task's folder, "
            "a folder of SOL-ExecBench problems, or a flashinfer-bench data set."
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(help="The name for a GPU MODE task. By default, its leaderboard's or its folder's."),
    ] = None,
    problems: Annotated[
        Path | None,
        typer.Option(
            "--problems", help="The folder to import into. By default, one in the data folder.", metavar="DIR"
        ),
    ] = None,
    tensors: Annotated[
        Path | None,
        typer.Option(
            help="Another folder in which to look for the workloads' safetensors files.", metavar="DIR"
        ),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(help="Overwrite existing problems that differ. Each then starts a new leaderboard."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Import another benchmark's problems, under names such as kernelbench/1/19 and sol/rmsnorm_h4096."""
    from kerneljudge_problems.formats import convert

    settings = options.load_settings(problems_dir=problems)
    folder = settings.problems_dir or settings.imports_dir
    sources = convert(path, name, tensors, warn)
    files = {folder / f"{problem}.py": source for problem, source in sources.items()}
    if not replace and (
        edited := [f for f, source in files.items() if f.exists() and read_source(f) != source]
    ):
        raise KernelJudgeError(
            f"{edited[0]} exists and differs ({len(edited)} in all). --replace overwrites them, and each "
            "then starts a new leaderboard. Nothing was imported."
        )
    for file, source in files.items():
        write_atomically(file, source)
    if as_json:
        return print_json(_ImportOutput(folder=folder, problems=list(sources)))
    groups = Counter(problem.rpartition("/")[0] for problem in sources)
    what = [*sources] if len(sources) == 1 else [f"{count} under {group}" for group, count in groups.items()]
    out.print(f"Imported {', '.join(what)} into {folder}.", soft_wrap=True)
    return notes.print("A running service has them after a restart.")


@app.command()
def check(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Problem names, prefixes such as kernelbench/1, or files. By default, all."),
    ] = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """Check on this machine that problems can tell right kernels from wrong. Exits with 1 if one cannot."""
    settings = options.load_settings(device=device and device.value, problems_dir=problems)
    catalogue, chosen = Catalogue.of(settings), {}
    known = catalogue.names()
    for name in names or known:
        if (text := problem_text(name)) is not None:
            chosen[name] = read_problem(text, name)
        else:
            with_prefix = [other for other in known if other.startswith(f"{name.rstrip('/')}/")]
            chosen |= {other: catalogue.get(other) for other in with_prefix or [name]}

    options.require_worker()
    from kerneljudge_worker.device.nvml import choose_devices
    from kerneljudge_worker.evaluation.judge import Judge

    checks = []
    with (
        progress("starting the sandbox") as step,
        Judge(settings, choose_devices(settings.device)[0]) as judge,
    ):
        for name, problem in chosen.items():
            step(f"checking {name}")
            checks.append(judge.check(name, problem))
    if as_json:
        print_json(_CheckOutput(hardware=judge.environment.hardware, checks=checks))
    else:
        for report in checks:
            _print_check(report, judge.environment.hardware)
    raise typer.Exit(1 if any(report.faults for report in checks) else 0)


def _print_check(report: ProblemCheck, hardware: str) -> None:
    outcome, colour = ("fails", "red") if report.faults else ("passes", "green")
    out.print(f"{report.problem} {outcome} on {hardware}", style=f"bold {colour}")
    rows = table(
        "Case",
        "Agrees",
        "Zeros\npass",
        "Constant\npasses",
        "Identity\npasses",
        "Rounding\nuses",
        "Error\nallowed",
        numeric=range(5, 7),
    )
    for case in report.cases:
        findings = case.findings
        rounding = "-" if findings.rounding_used is None else f"{findings.rounding_used:.0%}"
        shortcuts = (_SHORTCUT_LABELS[shortcut] for shortcut in findings.shortcuts.values())
        rows.add_row(
            case.name,
            "no" if findings.disagreement else "yes",
            *shortcuts,
            rounding,
            f"{findings.error_allowed:g}",
        )
    if report.cases:
        out.print(rows)
    for kind, lines, style in (("fault", report.faults, "red"), ("warning", report.warnings, "yellow")):
        for line in lines:
            out.print(f"{kind}: {printable(line)}", style=style, soft_wrap=True)
    out.print()
