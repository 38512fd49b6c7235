"""`sweep`: its curves, the files that it writes, and its use of CUTLASS's profiler."""

import csv
import json
import sys

import pytest

from kerneljudge import RequestRefused, SubmissionRequest
from kerneljudge.models.problems import Series
from kerneljudge_cli.commands.sweep.report import Curve, Point, SweepReport
from kerneljudge_problems.catalogue import example
from tests.support.harness import run_command

# A fake profiler. Its report has the columns that we read, for an unsupported, a slow and a fast kernel.
PROFILER = f"""#!{sys.executable}
import sys
options = dict(argument[2:].split("=", 1) for argument in sys.argv[1:])
assert (options["A"], options["B"]) == ("f16:row", "f16:row")
with open(options["output"] + ".gemm.csv", "w") as report:
    print("Operation,Status,Runtime", "a,error_not_supported,", "b,success,0.5", file=report, sep="\\n")
    print("c,success", int(options["k"]) / 1e4, file=report, sep=",")
"""


def run_sweep(service, folder, *files, **environment):
    arguments = ["matmul_transformer", *files, "--out", folder, "--url", service[0].url, "--json"]
    run = run_command("sweep", *arguments, **environment)
    assert run.returncode in (0, 1), run.stderr
    with (folder / "matmul_transformer.csv").open(newline="") as table:
        return run.returncode, json.loads(run.stdout), list(csv.DictReader(table))


@pytest.mark.slow
def test_a_sweep_has_a_line_for_pytorch_each_right_submission_and_cutlass(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=$\\frac$.py").write_text(example("matmul_transformer", "triton_unspecialised"))
    (tmp_path / "wrong.py").write_text("def matmul(A, B): return A")
    (profiler := tmp_path / "profiler").write_text(PROFILER)
    profiler.chmod(0o755)
    code, outcome, rows = run_sweep(
        service, tmp_path, "wrong.py", "=$\\frac$.py", CUTLASS_PROFILER=str(profiler)
    )
    assert (code, outcome["notes"][0][:35]) == (1, "wrong.py has no line: wrong_answer.")
    assert [row["line"] for row in rows[::4]] == ["PyTorch (eager)", "'=$\\frac$.py", "CUTLASS"]
    assert [(row["series"], row["size"]) for row in rows[:4]] == [
        (s, n) for s in ("K = 8192", "N = 8192") for n in ("64", "128")
    ]
    assert float(rows[-1]["time_us"]) == 12.8
    assert float(rows[-1]["tflops"]) == pytest.approx(2 * 64 * 128 * 128 / 12.8e6)
    result = outcome["results"]["=$\\frac$.py"]
    assert float(rows[0]["time_us"]) == pytest.approx(result["cases"][0]["baseline_us"], rel=1e-5)
    assert not result["ranked"]
    assert (tmp_path / "matmul_transformer.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_pytorch_can_be_swept_alone_and_the_report_says_why_cutlass_is_left_out(service, tmp_path):
    code, outcome, rows = run_sweep(service, tmp_path, CUTLASS_PROFILER="")
    assert (code, {row["line"] for row in rows}) == (0, {"PyTorch (eager)"})
    assert outcome["notes"] == ["CUTLASS has no line: CUTLASS_PROFILER does not name its profiler."]


def test_a_problem_without_a_sweep_is_refused_at_once(service):
    with pytest.raises(RequestRefused, match="these have one: matmul_square, matmul_transformer"):
        service[1].submit(SubmissionRequest(problem="softmax", source="x = 1", sweep=True))


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "\r=1", '"=1', "a;=1", "a\n=1"]
)
def test_no_text_in_a_cell_becomes_a_formula(text):
    series = Series(label=text, varied=["n"], cases=[{"n": 1}], cpu_cases=[])
    report = SweepReport(
        "p", text, "cuda", [series], [Curve(text, [Point({"n": 1}, 1.0, None, None, None)])], []
    )
    (row,) = csv.DictReader(report.as_csv().splitlines(keepends=True))
    for cell in (row["line"], row["series"], row["hardware"]):
        assert cell.replace("'", "") == text
        assert not any(
            part.strip(' \t\r"').startswith(tuple("=+-@")) for part in cell.replace(";", "\n").split("\n")
        )
