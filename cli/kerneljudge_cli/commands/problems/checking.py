"""`problems check`."""

from typing import Annotated

import typer

from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.display import out, print_json, printable, progress, table, warn
from kerneljudge_cli.request_args import problem_text
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_problems.check_report import ProblemCheck, ShortcutOutcome
from kerneljudge_problems.parser import read_problem

_SHORTCUT_LABELS: dict[ShortcutOutcome, str] = {"fails": "no", "needs_variants": "unvaried", "passes": "yes"}


class _CheckOutput(Model):
    """What `problems check --json` prints."""

    hardware: str
    checks: list[ProblemCheck]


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
    catalogue, broken = Catalogue.of(settings), []

    def note_broken(fault: str) -> None:
        warn(fault)
        broken.append(fault)

    chosen = {} if names else catalogue.read_all(note_broken)
    for name in names or []:
        if (text := problem_text(name)) is not None:
            chosen[name] = read_problem(text, name)
        else:
            chosen |= catalogue.read_all(note_broken, f"{name.rstrip('/')}/") or {name: catalogue.get(name)}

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
    raise typer.Exit(1 if broken or any(report.faults for report in checks) else 0)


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
