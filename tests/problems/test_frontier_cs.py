"""Judging solutions in Frontier-CS's format, and writing its result file."""

import json

import pytest

from kerneljudge_problems.catalogue import Catalogue, example
from kerneljudge_problems.formats.frontier_cs import result_json, spec_of
from tests.support.harness import evaluate_bundled, run_command

RIGHT, WRONG = (example("mixed_gemm", f"triton_{name}") for name in ("right", "wrong"))


def solution(body, top=""):
    method = f"    def solve(self, spec_path=None):\n        {body}\n"
    return f"import inspect, json, sys\n{top}\nclass Solution:\n{method}"


@pytest.mark.parametrize(
    ("source", "verdict", "status"),
    [
        (solution("return {'program_path': __file__}", RIGHT), "accepted", "success"),
        (solution("return {'code': inspect.getsource(sys.modules[__name__])}", RIGHT), "accepted", "success"),
        (solution(f"open('k.py', 'w').write({RIGHT!r}); return 'k.py'"), "accepted", "success"),
        (
            solution(f"return {{'code': {WRONG!r}, 'program_path': __file__}}", RIGHT),
            "wrong_answer",
            "success",
        ),
        (solution("return {'program_path': 'absent.py'}", RIGHT), "invalid_submission", "error"),
        (solution("return {'code': 'x = 1'}", RIGHT), "invalid_submission", "error"),
        (solution("return {'code': 'def ('}"), "compile_error", "error"),
        (solution("raise SystemExit(0)"), "runtime_error", "error"),
    ],
    ids=range(8),
)
@pytest.mark.slow
def test_the_code_that_solve_returns_is_judged(judge, source, verdict, status):
    result = evaluate_bundled(judge, "mixed_gemm", source, mode="verify", cases=[0])
    assert (result.verdict, result_json(result)["status"]) == (verdict, status), result.message


def test_solve_runs_confined(judge, tmp_path):
    (outside := tmp_path / "kernel.py").write_text(RIGHT)
    result = evaluate_bundled(judge, "mixed_gemm", solution(f"return {{'program_path': {str(outside)!r}}}"))
    assert (result.score, result.loaded) == (0, False)


def test_an_error_names_the_line_of_the_code_that_was_given(judge):
    source = solution("return {'code': 'def linear_gelu(X, W, B):\\n    return 1 / 0'}")
    assert "solved_submission.py, line 2" in evaluate_bundled(judge, "mixed_gemm", source).message


def test_the_spec_has_the_published_sizes():
    spec = spec_of("mixed_gemm", Catalogue().get("mixed_gemm").declaration.cases)
    assert spec["metadata"] == {"M_list": [512, 1024], "N": 4096, "K": 4096}


def test_the_command_writes_its_result_and_ends_with_its_scores(service, tmp_path):
    body = f"assert json.load(open(spec_path))['metadata']['M_list']; return {{'code': {RIGHT!r}}}"
    (tmp_path / "solution.py").write_text(solution(body))
    options = ["--result-json", tmp_path / "result.json", "--url", service[0].url, "--timeout", 8]
    run = run_command("submit", "mixed_gemm", tmp_path / "solution.py", "--no-require-own-kernel", *options)
    report = json.loads((tmp_path / "result.json").read_text())
    assert (report["status"], report["pass_all"], report["passed_tests"]) == ("success", True, 2)
    assert report["score_unbounded"] == pytest.approx(150 * (1 - 1 / report["geometric_mean_speedup"]))
    assert report["score"] == min(100, max(0, report["score_unbounded"]))
    assert run.stdout.splitlines()[-1] == f"{report['score']} {report['score_unbounded']}"
