"""`sweep`: running submissions over a problem's range of sizes, and reporting their speed."""

import importlib.util
import os
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import typer

from kerneljudge import CaseResult, KernelJudgeError, ProblemDetail, Result, SubmissionRequest
from kerneljudge._shared.files import write_atomically
from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.commands.sweep import cutlass
from kerneljudge_cli.commands.sweep.report import Curve, Point, SweepReport
from kerneljudge_cli.connection import Connection, connect
from kerneljudge_cli.display import notes, out, print_json, printable, progress, table
from kerneljudge_cli.request_args import make_request, read_submission
from kerneljudge_problems.catalogue import Catalogue, check_request

_TIMEOUT_S = 1800
_REFERENCE = "the reference"
"""The name of the stand-in submission that is run, to time the baseline, when no other is accepted."""


class _SweepOutput(Model):
    """What `sweep --json` prints."""

    files: list[Path]
    notes: list[str]
    results: dict[str, Result]


def sweep(
    problem: Annotated[str, typer.Argument(help="A problem that has a sweep, such as matmul_square.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(help="The kernels to compare: files, or bundled examples as example:NAME."),
    ] = None,
    out_dir: Annotated[
        Path, typer.Option("--out", help="The folder for the CSV file and the plot.", metavar="DIR")
    ] = Path(),
    hardware: options.Hardware = None,
    url: options.Url = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a problem's whole range of sizes, here or on a service, and write a CSV file and a plot.

    Exits with 1 if a kernel is refused. To plot CUTLASS too, set CUTLASS_PROFILER to its profiler's path.
    """
    settings = options.load_settings(url=url, device=device and device.value, problems_dir=problems)
    request_fields = {"problem": problem, "sweep": True, "hardware": hardware, "timeout_s": _TIMEOUT_S}
    requests = {
        file: make_request(**read_submission(problem, file), **request_fields) for file in files or []
    }
    if not options.has_service_url(settings):  # Check the problem before taking the time to start a service.
        check_request(make_request(source="pass", **request_fields), Catalogue.of(settings).get(problem))
    stem = out_dir / problem.replace("/", "_")
    write_atomically(
        probe := stem.with_name(f".{stem.name}"), ""
    )  # If it is not writable, fail before the runs.
    probe.unlink()
    if not _can_plot():
        notes.print("There will be no plot: that needs matplotlib.", style="yellow")
    with connect(settings) as service:
        detail = service.client.problem(problem)
        results = _judge_in_turn(service, requests)
        if not any(result.is_accepted for result in results.values()):
            stand_in = make_request(
                source=_reference_as_submission(detail.entry), require_own_kernel=False, **request_fields
            )
            results |= _judge_in_turn(service, {_REFERENCE: stand_in})
    report = _build_report(detail, results, is_remote=options.has_service_url(settings))
    written = _write_files(report, stem)
    if as_json:
        print_json(_SweepOutput(files=written, notes=report.notes, results=results))
    else:
        _print_report(report, written)
    raise typer.Exit(0 if all(result.is_accepted for result in results.values()) else 1)


def _judge_in_turn(service: Connection, requests: dict[str, SubmissionRequest]) -> dict[str, Result]:
    """Judges the requests one at a time, so that each has the whole GPU for its autotuning.

    All run on the same hardware as the first that is accepted.
    """
    results: dict[str, Result] = {}

    def run(name: str) -> Result:
        where = next((result.environment for result in results.values() if result.is_accepted), None)
        return service.evaluate(
            requests[name].model_copy(update={"hardware": where.hardware} if where else {})
        )

    for name in requests:
        with progress(f"sweeping {name}"):
            service.each(run, [name], 1, results.__setitem__)
    return results


def _reference_as_submission(entry: str) -> str:
    """Returns a submission that only runs the reference. It takes the names it lacks from the problem."""
    if entry.endswith("New"):
        return f"class {entry}({entry.removesuffix('New')}):\n    pass\n"
    return f"import functools\n{entry} = functools.partial({entry})\n"


def _build_report(problem: ProblemDetail, results: dict[str, Result], *, is_remote: bool) -> SweepReport:
    """Builds the report: a curve for the baseline, one for each accepted submission, and CUTLASS's."""
    accepted = {name: result for name, result in results.items() if result.is_accepted}
    left_out = [
        f"{name} has no line: {r.verdict}. {r.message}" for name, r in results.items() if name not in accepted
    ]
    first = next(iter(accepted.values()), None)
    if first is None or first.environment is None:
        raise KernelJudgeError(printable("\n".join(left_out)))
    curves = [
        Curve(f"PyTorch ({first.baseline})", [_point(case, case.speedup or 1) for case in first.cases]),
        *(
            Curve(name, [_point(case, 1) for case in r.cases])
            for name, r in accepted.items()
            if name != _REFERENCE
        ),
    ]
    report = SweepReport(
        problem.name, first.environment.hardware, first.environment.device, problem.sweep, curves, left_out
    )
    _add_cutlass(report, is_remote=is_remote)
    return report


def _point(case: CaseResult, time_factor: float) -> Point:
    """Returns a case's measurements, scaled to a run that takes `time_factor` times as long."""
    rates = (rate and rate / time_factor for rate in (case.tflops, case.gb_per_s, case.roofline_share))
    return Point(case.parameters, (case.time_us or 0) * time_factor, *rates)


def _add_cutlass(report: SweepReport, *, is_remote: bool) -> None:
    """Adds CUTLASS's curve to the report, or else a note on why there is none."""
    try:
        if not any(series.gemm for series in report.series):
            raise KernelJudgeError("the problem is no plain fp16 product")
        if not (program := os.environ.get("CUTLASS_PROFILER")):
            raise KernelJudgeError("CUTLASS_PROFILER does not name its profiler")
        with progress("profiling CUTLASS") as show:
            report.curves.append(cutlass.profile(program, report.series, report.device, show))
    except KernelJudgeError as error:
        report.notes.append(f"CUTLASS has no line: {error}.")
    else:
        where = ", on this host's GPU and not the service's" if is_remote else ""
        report.notes.append(
            f"CUTLASS was timed by its own profiler{where}, and its outputs were not checked."
        )


def _can_plot() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def _write_files(report: SweepReport, stem: Path) -> list[Path]:
    table_file, plot_file = (stem.with_name(stem.name + suffix) for suffix in (".csv", ".png"))
    write_atomically(table_file, report.as_csv())
    if not _can_plot():
        return [table_file]
    write_atomically(plot_file, report.as_png())
    return [table_file, plot_file]


def _print_report(report: SweepReport, written: list[Path]) -> None:
    out.print(f"{report.problem} on {report.hardware}: TFLOPS, as geometric means", style="bold")
    rows = table(
        "Line", *(series.label for series in report.series), numeric=range(1, len(report.series) + 1)
    )
    for curve in report.curves:
        rates = (
            [p.tflops for _, p in curve.points_in(series, report.device) if p.tflops]
            for series in report.series
        )
        rows.add_row(
            printable(curve.name), *(f"{geometric_mean(each):.3g}" if each else "-" for each in rates)
        )
    out.print(rows)
    for note in [*report.notes, f"Wrote {' and '.join(map(str, written))}."]:
        out.print(printable(note), soft_wrap=True)
