"""The acceptance corpus, sent to a running service by its own checker."""

import subprocess
import sys

import pytest

from tests.support.harness import ROOT, serving

GROUPS = ["honest_", "wrong_", "gaming_", "fault_"]
TOPICS = ["--topic=base", "--topic=replies", "--topic=host"]


def check(url, device, group):
    command = [sys.executable, ROOT / "tests/corpus/check.py", "--url", url, "--device", device]
    ran = subprocess.run([*command, *TOPICS, "--only", group], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("group", GROUPS)
def test_the_corpus_gets_its_verdicts(service, group):
    check(service[0].url, "cpu", group)


@pytest.mark.gpu
@pytest.mark.parametrize("group", GROUPS)
def test_the_corpus_gets_its_verdicts_on_a_gpu(tmp_path, group):
    with serving(tmp_path, "cuda") as (service, _):
        check(service.url, "cuda", group)
