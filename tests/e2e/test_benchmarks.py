"""The benchmarks of speed run on the CPU, and their figures agree with each other. No speed is required."""

import os
import re
import runpy
import subprocess
import sys
from unittest import mock

import pytest

from tests.support.harness import NO_THIN_HEADERS, ROOT
from tests.support.kernels import HONEST, RELU, own

pytestmark = pytest.mark.slow


@pytest.fixture
def run(capfd):
    """A function that runs a benchmark in this process, and returns what it printed."""

    def run(name, *arguments):
        with (
            mock.patch("sys.argv", [name, *map(str, arguments)]),
            mock.patch.dict(os.environ, NO_THIN_HEADERS),
        ):
            runpy.run_path(str(ROOT / "benchmarks" / name), run_name="__main__")
        return capfd.readouterr().out

    return run


def figures(pattern, text):
    """Return the numbers at each # of the pattern."""
    found = re.search(pattern.replace("#", r" *([\d,.]+)"), text)
    assert found, text
    return [float(number.replace(",", "")) for number in found.groups()]


def test_the_api_can_be_put_under_load():
    options = ["--evaluations=2000", "--seconds=0.05", "--polls=5", "--rounds=1"]
    # It forks, so it needs a process that has no other threads.
    table = subprocess.check_output([sys.executable, ROOT / "benchmarks/api_load.py", *options], text=True)
    assert re.search(
        r"empty route +200 +2,000 .*unchanged polls.*long poll.*submissions a second", table, re.DOTALL
    )
    empty, tenth, whole, *ratios = figures("submissions a second # # # # #", table)
    assert ratios == pytest.approx([whole / tenth, whole / empty], abs=0.01)


def test_many_problems_can_be_compared_with_few(run):
    few, many, ratio = figures("home page # # #", run("many_problems.py", "--problems=200", "--rounds=1"))
    assert ratio == pytest.approx(many / few, abs=0.01)


def test_a_large_rescore_can_be_timed(run):
    text = run("large_rescore.py", "--evaluations=500")
    assert re.search(r"dry run.*\d+ results.*publish.*roll back", text, re.DOTALL)


def test_a_batch_of_many_mib_does_not_stay_in_the_apis_memory(run):
    text = run("large_batch.py", "--mib=48", "--items=200", "--before-s=0.1")
    assert figures("# items in # MiB", text) == [200, 48]
    assert figures("rose by # MiB", text)[0] < 40


def test_a_large_database_can_be_pruned(run):
    text = run("large_prune.py", "--evaluations=1000", "--before-s=0.1")
    assert (sum(figures("Deleted # and kept # in", text)), "Every board is unchanged" in text) == (1000, True)


def test_a_fleet_of_stand_ins_can_be_run(run):
    table = run(
        "fleet.py", "--workers=2", "--evaluation-s=0.02", "--window-s=0.1", "--backlog=500", "--singles=1"
    )
    assert re.search(
        r"verdicts/s.*\n +2 +0.02 .*2 workers: behind \d+, another team waited", table, re.DOTALL
    )
    rate, percent = figures(r"\n +2 +0.02 # #%", table)
    assert percent == pytest.approx(100 * rate / (2 / 0.02), abs=1)
    longest_s, evaluations = figures("and # s at most: # evaluations", table)
    assert evaluations == pytest.approx(longest_s / 0.02, abs=0.04)


def test_any_folder_can_be_held_against_any_evaluator_and_sent_as_a_batch(run, tmp_path):
    (folder := tmp_path / "relu").mkdir()
    for name, text in {"problem": RELU, "right": HONEST, "wrong": own("return launch(-x)")}.items():
        (folder / f"{name}.py").write_text(text)
    latency = run("latency.py", tmp_path, "--only=wrong", "--repeats=1", "--peer=cat", "--warm-peer=cat")
    assert re.search(
        r"relu/wrong.py: wrong_answer in .*class ModelNew.*: peer: .*warm peer: ", latency, re.DOTALL
    )
    (ours_s,), (peer_s, ratio) = figures("in # s", latency), figures(": peer: # s, which is #x", latency)
    assert ratio == pytest.approx(peer_s / ours_s, abs=0.01 + 0.01 / ours_s)
    batch = run("throughput.py", tmp_path, "--concurrency=2", "--peer=sh -c 'sleep 0.2'")
    assert re.search(r"relu/wrong.py: wrong_answer.*'accepted': 1.*2 evaluations in", batch, re.DOTALL)
    elapsed_s, per_hour = figures("evaluations in # s: # an hour", batch)
    assert 2 * 3600 / per_hour == pytest.approx(elapsed_s, abs=0.6)
    peer_per_hour, ratio = figures("Peer: 1 in .* s: # an hour, so #x", batch)
    assert ratio == pytest.approx(per_hour / peer_per_hour, abs=0.01, rel=0.01)


def test_a_batch_can_be_timed_beside_a_slow_neighbour(run):
    text = run("neighbours.py", "--kernels=1", "--only=sleep", "--concurrency=2")
    before_s, after_s = figures("alone: # s before, # s after", text)
    beside_s, cost_s = map(
        float, re.search(r"A sleep \(running\): (\S+) s, a cost of (\S+) s", text).groups()
    )
    assert cost_s == pytest.approx(beside_s - (before_s + after_s) / 2, abs=0.16)
