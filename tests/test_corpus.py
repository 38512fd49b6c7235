"""The acceptance corpus, sent to a running service by its own checker."""

import subprocess
import sys

import pytest

from harness import ROOT, serving

GROUPS = ["honest_", "wrong_", "gaming_", "fault_"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("group", GROUPS)
def test_the_corpus_gets_its_verdicts(tmp_path, device, group):
    with serving(tmp_path, device) as (service, _):
        command = [sys.executable, ROOT / "tests/corpus/check.py", "--url", service.url, "--device", device]
        check = subprocess.run([*command, "--only", group], capture_output=True, text=True, check=False)
    assert check.returncode == 0, check.stdout + check.stderr
