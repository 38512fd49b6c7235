"""The keeper's list of the processes that count against a submission's limits."""

import os
import subprocess

import psutil

from kerneljudge_sandbox.supervisor.process_tree import ProcessTree
from tests.support.harness import eventually


def fake_process(proc, pid, parent, name="x"):
    (proc / str(pid)).mkdir(exist_ok=True)
    (proc / str(pid) / "stat").write_text(f"{pid} ({name}) S {parent} 0 0")


def test_a_real_tree_is_found_as_it_grows():
    script = "read go; (cat <&3; true) & cat <&3; wait"
    with subprocess.Popen(["sh", "-c", f"exec 3<&0; {script}"], stdin=subprocess.PIPE) as shell:
        tree = ProcessTree(shell.pid)
        assert tree.find() == []
        os.write(shell.stdin.fileno(), b"\n")
        eventually(lambda: len(tree.find()) == 3)
        assert set(tree.find()) == {child.pid for child in psutil.Process(shell.pid).children(recursive=True)}


def test_a_name_cannot_pass_for_a_parent(tmp_path):
    fake_process(tmp_path, 1, 0)
    fake_process(tmp_path, 11, 10, name="a) S 1 (\n")
    assert ProcessTree(10, tmp_path).find() == [11]


def test_an_outside_process_is_read_once_but_a_new_one_with_its_id_counts(tmp_path):
    fake_process(tmp_path, 1, 0)
    fake_process(tmp_path, 20, 1)
    tree = ProcessTree(10, tmp_path)
    assert tree.find() == []
    fake_process(tmp_path, 20, 10)
    assert tree.find() == []
    (tmp_path / "20").rename(tmp_path / "ended")
    fake_process(tmp_path, 20, 10)
    assert tree.find() == [20]


def test_a_process_whose_parent_ends_during_the_scan_is_not_lost(tmp_path):
    fake_process(tmp_path, 1, 0)
    (tmp_path / "11").mkdir()
    fake_process(tmp_path, 12, 11)
    tree = ProcessTree(10, tmp_path)
    assert tree.find() == []
    fake_process(tmp_path, 12, 10)
    assert tree.find() == [12]
