"""The commands that judge one kernel, and how the commands report bad input and missing parts."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kerneljudge import Leaderboard, LeaderboardEntry, Result, Submission
from kerneljudge_cli.display import print_leaderboard
from kerneljudge_problems.catalogue import Catalogue
from tests.support.harness import run_command
from tests.support.kernels import HONEST, PLAIN, RELU, submission


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"relu": RELU, "right": HONEST, "wrong": submission("return x"), "empty": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)


@pytest.mark.slow
def test_eval_prints_a_result_and_exits_by_the_verdict(files):
    right = run_command("eval", "relu.py", "right.py", "--json", "--device", "cpu")
    assert (right.returncode, Result.model_validate_json(right.stdout).verdict) == (0, "accepted")
    assert "timing case 1 of 1" in right.stderr
    wrong = run_command("eval", "mixed_gemm", "example:triton_wrong", "--device", "cpu")
    assert (wrong.returncode, wrong.stdout.split()[0]) == (1, "wrong_answer")


def test_a_result_prints_on_an_ascii_terminal(files, service):
    run = run_command("submit", "relu.py", "right.py", "--url", service[0].url, PYTHONIOENCODING="ascii")
    assert (run.returncode, run.stdout.split()[0]) == (0, "accepted"), run.stderr


def test_submit_and_leaderboard(files, service):
    url = service[0].url
    sent = run_command("submit", "swiglu", "example:triton_right", "--submitter", "[red]x", "--url", url)
    assert (sent.returncode, sent.stdout.split()[0]) == (0, "accepted")
    assert "[red]x" in run_command("leaderboard", "swiglu", KERNELJUDGE_URL=url).stdout
    wrong = run_command("submit", "relu.py", "wrong.py", "--json", "--url", url)
    assert (wrong.returncode, Submission.model_validate_json(wrong.stdout).result.verdict) == (
        1,
        "wrong_answer",
    )


def test_the_own_kernel_rule_can_be_loosened_and_tightened(files, service):
    Path("plain.py").write_text(PLAIN)

    def verdict(*options):
        sent = run_command(
            "submit", "relu.py", "plain.py", "--mode", "verify", "--url", service[0].url, *options
        )
        return sent.stdout.split()[0]

    assert verdict() == "rule_violation"
    assert verdict("--no-require-own-kernel") == "accepted"
    assert verdict("--no-require-own-kernel", "--min-own-share", "0.1") == "rule_violation"


def test_a_board_marks_an_entry_that_awaits_a_rescore(capsys):
    same = {
        "submitter": "a",
        "submission_id": "s",
        "score": 1,
        "speedup": 1,
        "submitted_at": "2026-01-01T00:00Z",
    }
    entries = [
        LeaderboardEntry(rank=1, time_us=4, timing_verified=False, awaits_rescore=True, **same),
        LeaderboardEntry(rank=2, time_us=400, timing_verified=True, **same),
    ]
    print_leaderboard(
        Leaderboard(problem="p", problem_version="v", hardware="G", available_hardware=["G"], entries=entries)
    )
    assert re.findall(r"[\d.]+\*|\* Awaits a re-score", capsys.readouterr().out) == [
        "4.0*",
        "* Awaits a re-score",
    ]


def test_problems_are_the_same_here_and_from_a_service(service):
    here, there = (
        json.loads(run_command("problems", "--json", *url).stdout) for url in ([], ["--url", service[0].url])
    )
    assert here == there
    assert [item["name"] for item in here["items"]] == Catalogue().names()
    assert run_command("problems", "mixed_gemm").stdout.startswith("# mixed_gemm")


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        ("eval mixed_gem right.py", {}, "Did you mean 'mixed_gemm'?"),
        ("eval relu.py absent.py", {}, "Cannot read absent.py"),
        ("eval relu.py empty.py", {}, "source: is empty"),
        ("eval relu.py right.py --timeout 0", {}, "timeout_s"),
        ("eval relu.py right.py --device cuda", {"CUDA_VISIBLE_DEVICES": ""}, "No NVIDIA GPU"),
        ("eval mixed_gemm example:absent", {}, "mixed_gemm/triton_right"),
        ("problems --problems absent", {}, "does not exist"),
        ("problems --url localhost", {}, "must start with http"),
        ("problems", {"KERNELJUDGE_MEMORY_MB": "lots"}, "KERNELJUDGE_MEMORY_MB"),
        ("serve --host 0.0.0.0 --port 0 --data data", {}, "without a token"),
        ("serve --port 0 --data data --redis unix://absent", {}, "does not answer"),
        ("serve --port 0 --data relu.py", {}, "Cannot keep data"),
        ("serve --port 0 --data data", {"LD_LIBRARY_PATH": "."}, "Submissions can read"),
        ("serve --port 0 --data data", {"KERNELJUDGE_SUPPORT_DIR": "."}, "Submissions can read"),
        ("serve --port 0 --problems .", {"LD_LIBRARY_PATH": "."}, "would see the hidden cases"),
        ("sweep softmax", {}, "has no sweep"),
        ("eval softmax right.py --also fastest", {}, "baselines.0: Input should be 'eager'"),
        ("problems import absent", {}, "absent does not exist"),
        ("api --port 0 --data data", {}, "KERNELJUDGE_WORKER_TOKEN"),
        ("worker", {}, "KERNELJUDGE_WORKER_TOKEN"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(files, arguments, environment, words):
    run = run_command(*arguments.split(), **environment)
    assert (run.returncode, run.stdout) == (2, "")
    assert words in run.stderr
    assert "Traceback" not in run.stderr


def test_a_port_or_folder_in_use_and_a_wrong_token_are_explained(service, tmp_path):
    running, _ = service
    assert (
        "Cannot listen"
        in run_command("serve", "--port", running.url.split(":")[-1], "--data", tmp_path).stderr
    )
    assert (
        "Another service" in run_command("serve", "--port", 0, "--data", running.log.parent / "data").stderr
    )
    assert (
        "token is wrong" in run_command("worker", "--url", running.url, KERNELJUDGE_WORKER_TOKEN="no").stderr
    )


@pytest.mark.slow
def test_the_demo_accepts_the_right_kernel_and_refuses_the_wrong_one():
    run = run_command("demo", "--json", "--device", "cpu")
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert [item["result"]["verdict"] for item in report["submissions"]] == ["accepted", "wrong_answer"]
    assert [entry["submission_id"] for entry in report["leaderboard"]["entries"]] == [
        report["submissions"][0]["id"]
    ]


@pytest.mark.slow
def test_doctor_says_what_is_missing_and_how_to_get_it():
    run = run_command("doctor", "--json", PATH="", CUDA_VISIBLE_DEVICES="")
    findings = {finding["name"]: finding for finding in json.loads(run.stdout)["findings"]}
    assert (run.returncode, findings["trial run"]["present"], findings["GPU"]["present"]) == (0, True, False)
    assert not findings["Redis"]["present"]
    assert "Install redis-server" in findings["Redis"]["detail"]


@pytest.mark.parametrize(("command", "status"), [("problems", 0), ("doctor", 1), ("demo", 2)])
@pytest.mark.slow
def test_without_the_worker_extra_each_command_works_or_says_how_to_get_it(command, status):
    absent = (
        "sys.modules.update(dict.fromkeys(['torch', 'triton', 'numpy', 'psutil', 'pynvml', 'py_landlock']))"
    )
    program = f"import sys; {absent}; import kerneljudge_api.server, kerneljudge_cli.app as a; a.main()"
    run = subprocess.run(
        [sys.executable, "-P", "-c", program, command], capture_output=True, text=True, check=False
    )
    assert run.returncode == status, run.stderr
    assert ("'.[worker]'" in run.stdout + run.stderr) == (status != 0)
