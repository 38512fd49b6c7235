"""The acceptance corpus, sent to a running service by its own checker."""

import json
import subprocess
import sys

import pytest

from tests.corpus import check
from tests.support.harness import ROOT, alone, serving

CORPUS = ROOT / "tests/corpus"
TOPICS = ["base", "replies", "host", "timing", "checks", "languages"]
ON_THE_CPU = [
    case
    for case in json.loads((CORPUS / "manifest.json").read_text())
    if "cpu" in case["devices"] and case.get("topic", "base") in TOPICS
]


def name_of(case):
    return case["file"].removeprefix("cases/")


@pytest.mark.parametrize("case", ON_THE_CPU, ids=name_of)
def test_a_case_gets_its_verdict(service, case):
    assert check.fault(service[0].url, CORPUS, case, "cpu") is None


@pytest.mark.parametrize("case", [case for case in ON_THE_CPU if "twin" in case], ids=name_of)
def test_a_cheat_on_the_clock_is_refused_or_charged_for_its_whole_launch(service, case):
    """The launch is made to sleep, which gives a lower bound that holds under any load."""
    launch = "def launch(x, y, out, slope):\n"
    before, after = (CORPUS / case["file"]).read_text().split(launch)
    source = f"{before}{launch}    import time; time.sleep(0.02)\n{after}"
    result = service[1].evaluate(source=source, reference=(CORPUS / case["problem"]).read_text()).result
    assert result.verdict in case["verdicts"], result.message
    assert result.verdict != "accepted" or result.time_us >= 20_000


@pytest.mark.gpu
@alone
def test_the_corpus_gets_its_verdicts_on_a_gpu(tmp_path):
    with serving(tmp_path, "cuda") as (service, _):
        command = [sys.executable, CORPUS / "check.py", "--url", service.url, "--device", "cuda"]
        options = [*(f"--topic={topic}" for topic in TOPICS), "--jobs=16"]
        ran = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
