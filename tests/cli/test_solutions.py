"""Judging the Solutions of SOL-ExecBench and flashinfer-bench, and writing their Traces."""

import json

import pytest

from kerneljudge import CaseResult, FailedCase, Origin, Result, SubmissionRequest, Verdict
from kerneljudge_cli.workloads import judge_workloads
from kerneljudge_problems.formats import convert
from tests.support.datasets import (
    REFERENCE,
    RIGHT,
    solution,
    tensor,
    workload,
    write,
    write_flashinfer,
    write_sol,
)
from tests.support.harness import evaluate, evaluate_named, run_command

# Each workload has another fault, but for the first.
MIXED = (
    REFERENCE
    + """
right = run
def run(x, rows, scale):
    y = right(x, rows, scale)
    return {4: lambda: y, 5: lambda: y + 1, 6: lambda: y[:1], 7: y.half, 8: lambda: 1 / 0}[len(x)]()
"""
)


def traces_in(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_submit_writes_a_trace_for_every_workload(tmp_path, service):
    workloads = list(map(workload, range(4, 9)))
    problem, file = write_sol(tmp_path / "gather", workloads), write(tmp_path / "mine.json", solution(MIXED))
    run = run_command("submit", problem, file, "--traces", tmp_path / "t.jsonl", "--url", service[0].url)
    assert run.returncode == 1, run.stderr
    traces = traces_in(tmp_path / "t.jsonl")
    assert [(t["definition"], t["solution"], t["workload"]) for t in traces] == [
        ("gather", "mine", w) for w in workloads
    ]
    evaluations = [trace["evaluation"] for trace in traces]
    assert [(e["status"], bool(e["correctness"]), bool(e["performance"])) for e in evaluations] == [
        ("PASSED", True, True),
        ("INCORRECT_NUMERICAL", True, False),
        ("INCORRECT_SHAPE", False, False),
        ("INCORRECT_DTYPE", False, False),
        ("RUNTIME_ERROR", False, False),
    ]
    assert evaluations[1]["correctness"] == pytest.approx(
        {"max_absolute_error": 1, "max_relative_error": 100}, rel=1e-3
    )


def test_traces_never_replace_the_problems_workloads(tmp_path):
    problem, file = write_sol(tmp_path / "gather"), write(tmp_path / "mine.json", solution())
    run = run_command("eval", problem, file, "--traces", problem / "workload.jsonl")
    assert (run.returncode, "would be overwritten" in run.stderr) == (2, True), run.stderr


@pytest.mark.slow
def test_batch_gives_both_verdicts_with_the_reason_and_writes_traces_into_the_data_set(tmp_path):
    root, options = write_flashinfer(tmp_path / "trace"), ["--problems", tmp_path / "problems"]
    passing = RIGHT.replace("scale):\n    return", "scale, y):\n    y[:] =")
    write(
        root / "solutions/own.json",
        solution(passing, "../own", language="triton", destination_passing_style=True),
    )
    write(root / "solutions/plain.json", solution(REFERENCE, "plain", language="python"))
    write(root / "solutions/lost.json", solution() | {"definition": "other"})
    write(root / "solutions/log.json", ["anything"])
    assert run_command("problems", "import", root, *options).returncode == 0
    run = run_command("batch", root, "--device", "cpu", "--case", 2, *options)
    assert run.returncode == 1, run.stderr
    assert "plain.json: accepted by its rule, rule_violation by ours. Case workload=2" in run.stdout
    assert "own.json:" not in run.stdout
    assert "lost.json: There is no problem sol/other." in run.stderr
    files = sorted((root / "traces/kerneljudge/flashinfer/gather").iterdir())
    found = [
        (t["solution"], t["workload"]["uuid"], t["evaluation"]["status"]) for f in files for t in traces_in(f)
    ]
    assert found == [("../own", "rows-6", "PASSED"), ("plain", "rows-6", "PASSED")]


def test_a_right_solution_takes_one_evaluation_and_a_wrong_one_no_more_than_one_for_each_workload():
    request = SubmissionRequest(source="pass", problem="any")
    origin = Origin(benchmark="sol", definition="any", workloads=["{}"] * 6)

    def judged(wrong):
        asked = []

        def run(one):
            asked.append(cases := one.cases or list(range(6)))
            if failed := [index for index in cases if index in wrong]:
                fields = {"loaded": True, "failed_case": FailedCase(index=failed[0])}
                return Result.refusal(Verdict.WRONG_ANSWER, "").model_copy(update=fields)
            passed = [CaseResult(parameters={}, calls_checked=1, max_abs_error=0)] * len(cases)
            return Result(verdict=Verdict.ACCEPTED, message="", score=None, cases=passed)

        outcomes = judge_workloads(run, request, run(request), origin, 1)
        assert [(one.index, one.case is None) for one in outcomes] == [(n, n in wrong) for n in range(6)]
        return asked[1:]

    assert (judged([]), judged([3, 5])) == ([], [[0, 1, 2], [4], [5]])


def test_named_outputs_may_come_as_a_dictionary_and_workloads_can_be_chosen(any_judge, tmp_path):
    outputs = {"z": tensor("picks", "width"), "a": {"shape": None, "dtype": "float32"}}
    (problem,) = convert(
        write_sol(tmp_path, outputs=outputs, reference=REFERENCE.rstrip() + ", scale")
    ).values()
    source = RIGHT.replace(
        "return launch(x[rows.long()]) * scale", "return {'a': scale, 'z': launch(x[rows.long()]) * scale}"
    )
    result = evaluate_named(any_judge, source, problem, mode="verify", cases=[2, 0])
    assert [case.parameters["n"] for case in result.cases] == [4, 6], result.message
    assert "There is no case 3" in evaluate_named(any_judge, source, problem, cases=[3]).message


def test_ignoring_a_norms_weight_passes_their_rule_and_not_ours(judge, tmp_path):
    changes = {"inputs": {"x": tensor("picks", "width"), "norm_weight": tensor("width")}}
    reference = "def run(x, norm_weight):\n    return x * norm_weight\n"
    (problem,) = convert(write_sol(tmp_path, [workload(4)], reference=reference, **changes)).values()
    source = reference.replace("* norm_weight", "* 1")
    assert evaluate(judge, source, problem, checks="sol").verdict == "accepted"
    assert evaluate(judge, source, problem).message.startswith("In a hidden case (other weights and biases")
