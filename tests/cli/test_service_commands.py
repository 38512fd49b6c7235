"""The commands that send batches to a service, query it and maintain it. The test acts as the worker."""

import json
import os
import re
import signal
import subprocess
from functools import partial

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from kerneljudge import KernelJudgeError, Result
from kerneljudge_cli import display
from kerneljudge_cli.app import app
from kerneljudge_cli.commands.batch.items import read_items
from tests.support.api_harness import REQUEST, WRONG, accepted, started
from tests.support.harness import COMMAND, eventually, run_command
from tests.support.kernels import HONEST, RELU


@pytest.fixture
def api(tmp_path):
    with started(tmp_path / "data", maintainer_token="maintainer-token") as api:
        yield api


@pytest.fixture
def command(api):
    def run(*arguments):
        environment = {"KERNELJUDGE_URL": api.url, "KERNELJUDGE_MAINTAINER_TOKEN": "maintainer-token"}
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
    allow_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Background jobs ignore SIGINT.
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=allow_sigint) as first:
        assert "The batch is" in first.stderr.readline()
        (job,) = api.work(lambda job: WRONG, most=1)
        eventually(lambda: api.service.long_polls._events)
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


@pytest.mark.slow
def test_a_folder_is_judged_without_a_service(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    (tmp_path / "relu.py").write_text(RELU)
    (folder / "right.py").write_text(HONEST)
    (folder / "spoilt.py").write_bytes(b"\xff\xff")
    ran = run_command(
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
    assert "not in a folder" in loose.error
    assert named.request == {"problem": "team/sum", "submitter": "me", "source": "y"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines_are_read_as_editors_save_them(tmp_path, encoding, end):
    request = REQUEST | {"source": "é\u2028\x85"}
    (tmp_path / "in").write_bytes(((json.dumps(request, ensure_ascii=False) + end) * 2).encode(encoding))
    assert [item.request for item in read_items(tmp_path / "in", {})] == [request] * 2


@pytest.mark.parametrize("document", [[REQUEST, 7], {"submissions": [REQUEST, 7]}])
def test_a_json_list_is_accepted_in_place_of_json_lines(tmp_path, document):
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


def test_a_maintainer_can_disqualify_reinstate_and_rescore(api, command):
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


@pytest.mark.parametrize(
    ("option", "words"), [("--problem", "Did you mean 'mixed_gemm'"), ("--tag", "is left as it is")]
)
def test_an_export_that_matches_nothing_destroys_no_file(api, command, tmp_path, option, words):
    api.judged(WRONG)
    command("export", "--out", file := tmp_path / "all.jsonl")
    before = file.read_text()
    with pytest.raises(KernelJudgeError, match=words):
        command("export", option, "mixed_gem", "--out", file)
    assert file.read_text() == before != ""


def test_an_output_that_is_a_pipe_or_a_link_is_not_replaced(api, command, tmp_path):
    api.judged(WRONG)
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for file in (pipe, link):
            command("export", "--out", file)
        assert reader.read() == (tmp_path / "target").read_text() != ""
    assert (pipe.is_fifo(), link.is_symlink()) == (True, True)


def test_a_typo_does_not_replace_a_batchs_results_or_a_kernel(command, tmp_path):
    (file := tmp_path / "in.jsonl").write_text(json.dumps({"source": "x", "problem": "softmaks"}))
    (tmp_path / "in.results.jsonl").write_text("earlier")
    with pytest.raises(KernelJudgeError, match="Did you mean 'softmax'"):
        command("batch", file, "--problem", "softmaks")
    command("batch", file)
    assert (tmp_path / "in.results.earlier.jsonl").read_text() == "earlier"
    with pytest.raises(KernelJudgeError, match="is an input"):
        command("submit", "softmax", file, "--result-json", file)


def test_a_folders_kernels_and_replies_are_sent_and_skipped_files_are_listed(tmp_path, capsys):
    for name in (
        "a.py",
        "b.md",
        "c.TXT",
        "README.md",
        "d.cu",
        "e.h",
        "a_prompt.txt",
        "__init__.py",
        ".DS_Store",
    ):
        (tmp_path / name).write_text("x")
    sent = [
        (item.name, item.request.get("entry_point")) for item in read_items(tmp_path, {"problem": "softmax"})
    ]
    assert sent == [("a.py", None), ("b.md", None), ("c.TXT", None), ("d.cu", "d.cu")]
    assert capsys.readouterr().err.endswith(": README.md, __init__.py, a_prompt.txt, e.h.\n")


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_null_fields_get_the_defaults_and_tags_are_combined(api, command, tmp_path, name):
    blank = {"source": "x", "problem": None, "submitter": None, "tags": None, "timeout_s": None}
    rows = [blank, blank | {"problem": "softmax", "submitter": "own", "tags": ["a", "b"], "timeout_s": 3}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "in.parquet")
    options = [
        "--problem=mixed_gemm",
        "--submitter=me",
        "--tag=b",
        "--tag=c",
        "--precision=bf16",
        "--no-wait",
    ]
    command("batch", tmp_path / name, *options)
    api.submit(**blank | {"problem": "softmax", "mode": None})
    sent = [job.request for job in api.work(lambda job: WRONG)]
    assert [(one.problem, one.submitter, one.tags, one.timeout_s, one.precision) for one in sent] == [
        ("softmax", "anonymous", [], 120, None),
        ("mixed_gemm", "me", ["b", "c"], 120, "bf16"),
        ("softmax", "own", ["a", "b", "c"], 3, "bf16"),
    ]


def test_a_batch_without_times_has_no_mean_score(api, command):
    batch = api.client.submit_batch([REQUEST | {"mode": "verify"}] * 2).id
    api.work(lambda job: WRONG, most=1)
    assert "mean score" not in command("batches", "show", batch)
    api.work(lambda job: Result(verdict="accepted", message="", score=None))
    assert api.client.batch(batch).summary.mean_score is None


def test_submit_sends_its_precision_and_ignores_the_servers_settings(api, command, monkeypatch):
    monkeypatch.setenv("KERNELJUDGE_LEASE_S", "not a number")
    command("submit", "softmax", "example:triton_right", "--precision", "fp16", "--no-wait")
    assert [job.request.precision for job in api.work(lambda job: WRONG)] == ["fp16"]


@pytest.mark.parametrize("name", ["eval", "submit", "batch", "sweep", "disqualify", "backup"])
def test_a_missing_argument_is_named(name):
    ran = CliRunner().invoke(app, [name], catch_exceptions=False)
    assert (ran.exit_code, "Missing argument" in ran.output) == (2, True)


@pytest.mark.parametrize(("score", "unbounded", "words"), [(0, -9322, "too slow"), (100, 140, "140 without")])
def test_a_result_is_readable_at_80_columns(capsys, monkeypatch, score, unbounded, words):
    monkeypatch.setattr(display.out, "_width", 80)
    figures = {
        "time_us": 1_234_567,
        "baseline_us": 123_456,
        "tflops": 1e-5,
        "gb_per_s": 2345,
        "roofline_share": 1,
    }
    result = accepted(0.1, score=score, score_unbounded=unbounded)
    sizes = [{"batch": 16, "heads": 32, "length": length, "width": length // 2} for length in (4096, 16384)]
    cases = [result.cases[0].model_copy(update={"parameters": one, **figures}) for one in sizes]
    display.print_result(result.model_copy(update={"cases": cases}))
    text = capsys.readouterr().out
    assert (words in text, "-9322" in text, "With batch=16, heads=32:" in text) == (True, False, True)
    assert re.search(r"length=16384, width=8192 +1,234,567.0 +123,456.0 +0.1x", text), text
