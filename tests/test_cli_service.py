"""The commands that read and maintain a service's record, with the test as the worker."""

import json
import signal
import subprocess
from functools import partial

import pytest
from typer.testing import CliRunner

from api_harness import REQUEST, WRONG, accepted, started
from harness import COMMAND, eventually
from kerneljudge import KernelJudgeError
from kerneljudge_cli.app import app
from kerneljudge_cli.batch.items import read_items
from kernels import HONEST, RELU
from shortcuts import run_forked


@pytest.fixture
def api(tmp_path):
    with started(tmp_path / "data", maintainer_token="keeper") as api:
        yield api


@pytest.fixture
def command(api):
    def run(*arguments):
        environment = {"KERNELJUDGE_URL": api.url, "KERNELJUDGE_MAINTAINER_TOKEN": "keeper"}
        ran = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
        return ran.stdout

    return run


def results_in(file):
    return sorted(map(json.loads, file.read_text().splitlines()), key=lambda line: line["position"])


def test_an_interrupted_batch_is_resumed_by_the_same_command(api, tmp_path):
    lines = [
        json.dumps({"source": "x = 0"}),
        "",
        "{oops",
        json.dumps({"source": "x = 1", "problem": "softmax"}),
    ]
    (file := tmp_path / "in.jsonl").write_text("\n".join(lines))
    arguments = [*COMMAND, "batch", file, "--problem", "mixed_gemm", "--tag", "t", "--url", api.url]
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heeding) as first:
        assert "The batch is" in first.stderr.readline()
        (job,) = api.work(lambda job: WRONG, most=1)
        eventually(lambda: api.desk.waiting._events)
        first.send_signal(signal.SIGINT)
        assert "to resume" in first.stderr.read()
    assert [one.status for one in api.client.submissions()] == ["cancelled", "done"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as second:
        (again,) = eventually(lambda: api.work(lambda job: WRONG))
        out, notes = second.communicate()
    assert (job.request.problem, again.request.problem, again.request.tags) == (
        "mixed_gemm",
        "softmax",
        ["t"],
    )
    assert (second.returncode, "3 of 3" in out, "line 3: This is not valid JSON" in notes) == (1, True, True)
    found = results_in(tmp_path / "in.results.jsonl")
    assert [(line["name"], bool(line["error"])) for line in found] == [
        ("line 1", False),
        ("line 3", True),
        ("line 4", False),
    ]
    assert found[0]["submission"]["id"] == job.id


def test_a_folder_is_judged_without_a_service(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    (tmp_path / "relu.py").write_text(RELU)
    (folder / "right.py").write_text(HONEST)
    (folder / "spoilt.py").write_bytes(b"\xff\xff")
    ran = run_forked(
        "batch", folder, "--problem", tmp_path / "relu.py", "--mode", "verify", "--device", "cpu", "--json"
    )
    assert (ran.returncode, json.loads(ran.stdout)["summary"]["verdicts"]) == (1, {"accepted": 1}), ran.stderr
    assert "not UTF-8" in results_in(tmp_path / "kernels.results.jsonl")[1]["error"]


def test_subfolders_name_their_problems(tmp_path):
    (tmp_path / "loose.py").write_text("x")
    with pytest.raises(KernelJudgeError, match="--problem"):
        read_items(tmp_path, {})
    (tmp_path / "team" / "sum").mkdir(parents=True)
    (tmp_path / "team" / "sum" / "a.py").write_text("y")
    loose, named = read_items(tmp_path, {"submitter": "me"})
    assert "not in a folder" in loose.fault
    assert named.request == {"problem": "team/sum", "submitter": "me", "source": "y"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines_are_read_as_editors_save_them(tmp_path, encoding, end):
    request = REQUEST | {"source": "é\u2028\x85"}
    (tmp_path / "in").write_bytes(((json.dumps(request, ensure_ascii=False) + end) * 2).encode(encoding))
    assert [item.request for item in read_items(tmp_path / "in", {})] == [request] * 2


@pytest.mark.parametrize("document", [[REQUEST, 7], {"submissions": [REQUEST, 7]}])
def test_one_json_list_will_do_too(tmp_path, document):
    (tmp_path / "in.json").write_text(json.dumps(document, indent=2))
    items = read_items(tmp_path / "in.json", {})
    assert [(item.name, item.request) for item in items] == [("item 0", REQUEST), ("item 1", "7")]


def test_an_export_can_be_sent_again_as_a_batch(api, command, tmp_path):
    api.judged(WRONG, source="x = 'é'", submitter="a", mode="verify")
    api.judged(WRONG, submitter="b")
    command("export", "--submitter", "a", "--out", tmp_path / "a.jsonl")
    batch = json.loads(command("batch", tmp_path / "a.jsonl", "--no-wait", "--json"))["id"]
    assert "batch 1" in command("queue")
    assert "is cancelled" in command("batches", "cancel", batch)
    assert "0 of 1" in command("batches", "resume", batch)
    (job,) = api.work(lambda job: WRONG)
    assert (job.request.source, job.request.mode) == ("x = 'é'", "verify")
    assert json.loads(command("batches", "results", batch))["submission"]["id"] == job.id
    assert "wrong_answer" in command("batches", "show", batch)


def test_a_maintainers_day(api, command):
    best = api.judged(accepted(2), submitter="[red]a")
    api.judged(accepted(1), submitter="a long name " * 5)
    assert best in command("leaderboard", "mixed_gemm")
    assert "[red]a" in command("leaderboard")
    assert command("leaderboard", "mixed_gemm", "--csv").splitlines()[1].startswith("1,[red]a,2,2,1.99,2.01")
    command("disqualify", best, "--reason", "Too good.")
    assert best not in command("leaderboard", "mixed_gemm")
    command("reinstate", best, "--reason", "Just good.")
    assert "disqualified: Too good." in command("submissions", best)
    assert best in command("submissions", "--verdict", "accepted", "--since", "2020-01-01")
    rescore = json.loads(command("rescore", "--stale", "--review", "--no-wait", "--json"))["id"]
    api.finish(rescore, lambda job: accepted(1))
    assert "accepted at 2x -> accepted at 1x" in command("rescores", "show", rescore)
    assert "It is published" in command("rescores", "publish", rescore)
    assert "stale=True" in command("rescores", "list")
    with pytest.raises(KernelJudgeError, match="can be rolled back"):
        command("rescores", "cancel", rescore)
