"""Importing KernelBench's problems, and judging a KernelBench run folder."""

import json
import re
from pathlib import Path

import pyarrow.parquet
import pytest

from kerneljudge import KernelJudgeError, Result, Verdict
from kerneljudge_cli.commands.batch.journal import JOURNAL
from kerneljudge_cli.commands.batch.kernelbench.metrics import compute_metrics, pass_at_k
from kerneljudge_cli.commands.batch.kernelbench.run_folder import Sample, find_samples
from kerneljudge_problems.formats import convert
from tests.support.harness import NO_THIN_HEADERS, run_command, serving
from tests.support.kernels import HONEST, RELU, own, reference, submission

POSITIVE = reference(inputs="[torch.rand(33, 65)]")
PROBLEMS = {"19_ReLU": POSITIVE, "2_Signed_ReLU": RELU, "3_Unsolved": RELU}
ROWS = [
    {"code": code, "level": 1, "name": name, "problem_id": int(name.partition("_")[0])}
    for name, code in PROBLEMS.items()
]


@pytest.fixture
def checkout(tmp_path):
    (level := tmp_path / "checkout/KernelBench/level1").mkdir(parents=True)
    for name, code in {**PROBLEMS, "__init__": ""}.items():
        (level / f"{name}.py").write_text(code, newline="\r\n")
    return tmp_path / "checkout"


def write_run(folder, samples):
    folder.mkdir(exist_ok=True)
    for (problem, sample), source in samples.items():
        (folder / f"level_1_problem_{problem}_sample_{sample}_kernel.py").write_text(source)
    return folder


def test_a_checkout_a_level_and_the_dataset_give_the_same_problems(checkout, tmp_path):
    (tmp_path / "dataset/data").mkdir(parents=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "dataset/data/level_1-0.parquet")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    found = convert(checkout)
    assert sorted(found) == ["kernelbench/1/19", "kernelbench/1/2", "kernelbench/1/3"]
    assert found["kernelbench/1/19"] == f'"""ReLU (KernelBench, level 1, problem 19)."""\n\n{POSITIVE}'
    for other in (checkout / "KernelBench/level1", tmp_path / "dataset", tmp_path / "rows.jsonl"):
        assert convert(other) == found


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("rows.jsonl", json.dumps(ROWS[0]) + '\n{"code": "x"}', "line 2, level: Field required"),
        ("rows.jsonl", "{", "line 1: this is not JSON"),
        ("rows.parquet", "no table", "cannot be read as Parquet"),
        ("notes.txt", "", "has no problems"),
        ("level1/7_Broken.py", "def (", "Problem kernelbench/1/7, line 1"),
        (
            "rows.jsonl",
            json.dumps(ROWS[0]) + "\n" + json.dumps(ROWS[0] | {"name": "19_Other"}),
            "two problems",
        ),
    ],
)
def test_what_cannot_be_imported_is_explained(tmp_path, name, text, words):
    (tmp_path / "level1").mkdir()
    (tmp_path / name).write_text(text)
    with pytest.raises(KernelJudgeError, match=words):
        convert(tmp_path / name)


def test_a_repeated_import_overwrites_an_edited_problem_only_with_replace(checkout, tmp_path):
    def run(*arguments):
        return run_command("problems", *arguments, KERNELJUDGE_DATA_DIR=str(tmp_path / "data"))

    assert [run("import", checkout).returncode for _ in range(2)] == [0, 0]
    assert run("kernelbench/1/19").stdout.startswith("# kernelbench/1/19\n\nReLU")
    (edited := tmp_path / "data/problems/kernelbench/1/2.py").write_text(POSITIVE)
    assert ("--replace" in run("import", checkout).stderr, edited.read_text()) == (True, POSITIVE)
    assert (run("import", checkout, "--replace").returncode, edited.read_text().endswith(RELU)) == (0, True)


@pytest.mark.slow
def test_a_run_is_judged_under_both_rules_and_resumed(checkout, tmp_path):
    samples = {
        (19, 0): submission("return x.clone()"),
        (19, 1): HONEST,
        (2, 0): own("assert x.dtype == torch.half; return launch(x)"),
        (2, 1): "def (",
        (2, 10): "",
    }
    run, data = write_run(tmp_path / "run", samples), {"KERNELJUDGE_DATA_DIR": str(tmp_path / "data")}
    (run / "eval_results.json").write_text("{}")
    (run / "generation_config.yaml").write_text("precision: fp16\n")
    (run / "level_1_problem_3_sample_0_kernel.txt").touch()
    assert "problems import" in run_command("batch", run, **data).stderr
    run_command("problems", "import", checkout, **data)
    first = run_command("batch", run, "--device", "cpu", "--k", 1, "--k", 2, "--json", **data)
    assert first.returncode == 0, first.stderr
    assert "Skipped, as not named like" in first.stderr
    summary = json.loads(first.stdout)
    assert [summary[rule]["fast_p"]["0"] for rule in ("kernelbench", "strict")] == [2 / 3, 1 / 3]
    assert summary["kernelbench"]["pass_at_k"] == pytest.approx({"1": (1 + 1 / 3) / 2, "2": (1 + 2 / 3) / 2})
    (difference,) = summary["differences"]
    assert (difference["strict"], "both signs" in difference["reason"]) == ("wrong_answer", True)

    results = json.loads((run / "eval_results.json").read_text())
    assert list(results) == ["2", "19"]
    assert [(r["sample_id"], r["compiled"], r["correctness"]) for r in results["2"]] == [
        (0, True, True),
        (1, False, False),
        (10, False, False),
    ]
    right, broken = results["2"][:2]
    assert right["runtime_stats"]["min"] <= right["runtime"] == right["runtime_stats"]["mean"]
    assert (broken["runtime"], "SyntaxError" in broken["metadata"]["compilation_error"]) == (-1, True)
    assert json.loads((run / "pass_at_k_results.json").read_text())["problems"]["19"]["pass@2"] == 1
    assert (run / "eval_results.earlier.json").read_text() == "{}"

    # Cut off in the middle of a line, and with one sample edited since.
    lines = (run / JOURNAL).read_text().splitlines()
    (run / JOURNAL).write_text("\n".join(lines)[:-20])
    write_run(run, {(2, 10): submission("return -x")})
    with serving(tmp_path, **NO_THIN_HEADERS) as (service, _):
        again = run_command("batch", run, "--url", service.url)
    stored = json.loads((run / "pass_at_k_results.json").read_text())["averages"]["avg_pass@3"]
    assert re.search(rf"pass@3 +{stored:.3f} .* 2 problems with samples", again.stdout), again.stdout
    assert re.search(r"fast_0 .* all 3 problems, sample 0", again.stdout)
    assert (stored, "pass@3 is 0 for the 1 with fewer than 3 samples" in again.stdout) == (0.5, True)
    assert "wrong_answer by ours. With inputs of both signs" in again.stdout, again.stderr
    added = {json.loads(line)["file"] for line in (run / JOURNAL).read_text().splitlines()[len(lines) :]}
    assert added == {json.loads(lines[-1])["file"], "level_1_problem_2_sample_10_kernel.py"}
    assert json.loads((run / "eval_results.json").read_text())["2"][2]["compiled"]
    assert len(list(run.glob("*earlier*"))) == 1


def test_a_folder_of_no_samples_or_of_two_levels_is_explained(tmp_path):
    with pytest.raises(KernelJudgeError, match="no file named like"):
        find_samples(tmp_path, None)
    for level in (1, 2):
        (tmp_path / f"level_{level}_problem_1_sample_0_kernel.py").touch()
    with pytest.raises(KernelJudgeError, match="--level"):
        find_samples(tmp_path, None)
    assert [sample.problem for sample in find_samples(tmp_path, 2)] == ["kernelbench/2/1"]


def test_fast_p_counts_only_sample_0_and_only_what_is_strictly_faster():
    def accepted(speedup):
        return Result(verdict="accepted", message="", score=speedup, speedup=speedup)

    speedups = {(1, 0): 1.0, (1, 1): 9.0, (2, 0): 4.0, (3, 1): 9.0}
    results = {Sample(1, *place, Path()): accepted(speedup) for place, speedup in speedups.items()}
    found = compute_metrics(
        results | {Sample(1, 3, 0, Path()): Result.refusal(Verdict.SYSTEM_ERROR, "")}, 4, [1]
    )
    assert (found.fast_p["0.8"], found.fast_p["1"], found.speedup) == (0.5, 0.25, pytest.approx(2))
    assert (found.correct, found.without_verdict) == (4, 1)
    assert [pass_at_k(5, 2, 2), pass_at_k(5, 4, 2), pass_at_k(2, 0, 5)] == [pytest.approx(0.7), 1, 0]
