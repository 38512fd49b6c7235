"""Importing GPU MODE's tasks, and judging submissions in its format."""

import pytest

from kerneljudge import KernelJudgeError
from kerneljudge_problems.formats import ImportOptions, convert
from kerneljudge_problems.formats.gpumode_header import InvalidHeader, read_header
from kerneljudge_problems.parser import read_problem
from kerneljudge_problems.statement import write_statement
from tests.support.gpumode_task import REFERENCE, TASK, custom_kernel, write_task
from tests.support.harness import evaluate_named, run_command


def imported(folder, **options):
    return convert(write_task(folder, **options))["gpumode/rectify_v2"]


@pytest.mark.parametrize(
    ("ranking", "timed", "untimed"), [("last", [2048], [127, 1024]), ("geom", [1024, 2048], [127])]
)
def test_the_cases_that_rank_are_timed_and_the_rest_are_checked(tmp_path, ranking, timed, untimed):
    problem = read_problem(imported(tmp_path, ranking_by=ranking), "task")
    assert problem.declaration.cases == [{"size": size} for size in timed]
    assert problem.declaration.untimed_cases == [{"size": size} for size in untimed]
    statement = write_statement("task", problem)
    assert TASK["description"].strip() in statement
    assert "def ref_kernel" in statement


@pytest.mark.parametrize(
    ("source", "verdict", "words"),
    [
        (custom_kernel(header="//!POPCORN Leaderboard rectify_py\n#!POPCORN gpus B200"), "accepted", ""),
        (custom_kernel("return launch(x).half() + 0.02"), "accepted", ""),
        (
            custom_kernel("return launch(x) + 0.1"),
            "wrong_answer",
            "Case size=127: With the problem's inputs: off by 0.1",
        ),
        (custom_kernel("return launch(x) + (len(x) == 2048)"), "wrong_answer", "size=2048"),
        (custom_kernel("import reference; return reference.ref_kernel(data)"), "rule_violation", "No kernel"),
        (custom_kernel("import utils; return utils.launch(x)"), "rule_violation", "No kernel"),
        (
            custom_kernel(header="#!POPCORN leaderboard sort"),
            "invalid_submission",
            "'sort', not 'rectify_v2'",
        ),
        (custom_kernel(header="#!POPCORN gpu"), "invalid_submission", "gives no value"),
    ],
    ids=range(8),
)
def test_the_tasks_own_checker_decides_the_verdict(judge, tmp_path, source, verdict, words):
    result = evaluate_named(judge, source, imported(tmp_path), mode="verify")
    assert (result.verdict, words in result.message) == (verdict, True), result.message


def test_a_right_submission_is_ranked_and_the_task_passes_its_check(judge, tmp_path):
    problem = imported(tmp_path)
    result = evaluate_named(judge, custom_kernel(), problem, timeout_s=4)
    assert (result.ranked, [case.tolerance_used for case in result.cases]) == (True, [None])
    assert judge.check("task", read_problem(problem, "task")).faults == []


def test_an_uninitialised_input_reveals_none_of_the_referees_memory(judge, tmp_path):
    source = custom_kernel("assert out.isnan().all(); return launch(x)")
    assert evaluate_named(judge, source, imported(tmp_path), mode="verify").verdict == "accepted"


@pytest.mark.parametrize(
    ("ending", "verdicts"),
    [
        ('return "" if error < LIMIT else "off"', ["accepted", "wrong_answer"]),
        ("assert error < LIMIT; return True, ''", ["accepted", "wrong_answer"]),
        ("return False, 'never'", ["problem_error", "problem_error"]),
    ],
)
def test_a_checker_may_return_text_or_raise_but_must_accept_its_reference(judge, tmp_path, ending, verdicts):
    problem = imported(tmp_path, reference=REFERENCE[: REFERENCE.rindex("return")] + ending)
    sources = [custom_kernel(), custom_kernel("return launch(-x)")]
    assert [evaluate_named(judge, source, problem, mode="verify").verdict for source in sources] == verdicts


def test_a_task_that_generates_inputs_on_the_gpu_is_unsupported_without_one(judge, tmp_path):
    result = evaluate_named(judge, custom_kernel(), imported(tmp_path, device="cuda"))
    assert (result.verdict, result.score) == ("unsupported", None)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"multi_gpu": True}, "Only single-GPU"),
        ({"lang": "cu"}, "Only Python"),
        ({"benchmarks": []}, "benchmarks"),
        ({"files": []}, "does not list reference.py"),
        ({"files": [{"name": "reference.py", "source": "../../practice.yaml"}]}, "no Python file"),
        ({"files": [{"name": "reference.py", "source": "absent.py"}]}, "Cannot read"),
    ],
)
def test_a_task_that_cannot_be_imported_is_explained(tmp_path, fields, words):
    with pytest.raises(KernelJudgeError, match=words):
        imported(tmp_path, **fields)


def test_a_task_is_named_by_its_competition_by_the_caller_or_by_its_folder(tmp_path):
    folder = write_task(tmp_path)
    assert list(convert(folder / "task.yml", ImportOptions("mine"))) == ["gpumode/mine"]
    with pytest.raises(KernelJudgeError, match="Rename"):
        convert(folder, ImportOptions("../../out"))
    (tmp_path / "practice.yaml").write_text("- not a competition")
    assert list(convert(folder)) == ["gpumode/rectify"]


def test_only_the_unbroken_comments_at_the_top_are_a_header():
    header = read_header("\ufeff# Mine\r\n//!POPCORN GPUs H100 L4\n\n#!POPCORN nonsense\n")
    assert (header.leaderboard, header.gpus) == (None, ["H100", "L4"])
    assert header.source == "# Mine\r\n#!POPCORN GPUs H100 L4\n\n#!POPCORN nonsense\n"
    for text, words in [
        ("#!POPCORN gpu A\n#!POPCORN gpus B", "Line 2.*second time"),
        ("#!POPCORN x y", "key 'x'"),
    ]:
        with pytest.raises(InvalidHeader, match=words):
            read_header(text)


def test_submit_takes_the_hardware_from_the_header_unless_it_is_given(service, tmp_path):
    def verdict(gpus, *options):
        (tmp_path / "k.py").write_text(f"#!POPCORN gpus {gpus}\nx = 1")
        return run_command(
            "submit", "softmax", tmp_path / "k.py", "--url", service[0].url, *options
        ).stdout.split()[0]

    assert [verdict("B200"), verdict("B200 cpu"), verdict("B200", "--hardware", "cpu")] == [
        "unsupported",
        "invalid_submission",
        "invalid_submission",
    ]
