"""Measuring CUTLASS's curve of a sweep with CUTLASS's own profiler."""

import csv
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.cases import Parameters
from kerneljudge.models.problems import GemmLayout, Series
from kerneljudge.models.results import Device
from kerneljudge_cli.commands.sweep.report import Curve, Point
from kerneljudge_problems.statement import describe_case

_ORDERS = {"n": "row", "t": "column"}
_TIMEOUT_S = 600


def profile(program: str, series: list[Series], device: Device, show: Callable[[str], None]) -> Curve:
    """Returns a curve with the fastest kernel for each case, among those that the profiler was built with."""
    points: list[Point] = []
    for one_series in series:
        for case in one_series.cases_on(device):
            if one_series.gemm and all(point.parameters != case for point in points):
                show(f"profiling CUTLASS: {describe_case(case)}")
                points += _fastest(program, case, one_series.gemm)
    if not points:
        raise KernelJudgeError(f"{program} has no fp16 kernel for any of the cases")
    return Curve("CUTLASS", points)


def _fastest(program: str, case: Parameters, layout: GemmLayout) -> list[Point]:
    """Returns a list with the fastest kernel's point for the case, or an empty list if none can run it."""
    m, n, k = (int(str(case[name])) for name in "MNK")
    sizes = [f"--m={m}", f"--n={n}", f"--k={k}"]
    types = [
        f"--A=f16:{_ORDERS[layout[0]]}",
        f"--B=f16:{_ORDERS[layout[1]]}",
        "--D=f16",
        "--accumulator-type=f32",
    ]
    # The profiler's default inputs are small integers, on which the GPU draws less power.
    inputs = "--dist=uniform,min:0,max:1,scale:-1"
    method = ["--providers=cutlass", "--verification-enabled=false", "--profiling-iterations=20", inputs]
    rows = _run([program, "--operation=Gemm", *sizes, *types, *method])
    try:
        times_us = [
            1000 * float(row["Runtime"]) for row in rows if row["Status"] == "success" and row["Runtime"]
        ]
    except (KeyError, ValueError) as error:
        raise KernelJudgeError(f"the report of {program} cannot be read: {error}") from None
    if not (time_us := min(filter(None, times_us), default=0)):
        return []
    return [
        Point(case, time_us, 2 * m * n * k / time_us / 1e6, 2 * (m * k + k * n + m * n) / time_us / 1e3, None)
    ]


def _run(command: list[str]) -> list[dict[str, str]]:
    """Runs the profiler, and returns the rows of its report."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            process = subprocess.run(
                [*command, f"--output={folder}/report"], capture_output=True, timeout=_TIMEOUT_S, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise KernelJudgeError(f"{command[0]} did not run: {error}") from None
        reports = [file.read_text(errors="replace") for file in Path(folder).glob("report.gemm.csv")]
    if process.returncode and not reports:
        output = (process.stderr or process.stdout)[-300:].decode(errors="replace").strip()
        raise KernelJudgeError(f"{command[0]} exited with {process.returncode}" + (output and f": {output}"))
    return [row for report in reports for row in csv.DictReader(report.splitlines())]
