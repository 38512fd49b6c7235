"""The programs in `examples`, against a scripted model."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import RequestRefused
from kerneljudge_problems.catalogue import example
from reward import advantages, kernel_rewards
from tests.support.api_harness import WRONG, accepted, refused, started
from tests.support.harness import ROOT, eventually, scripted_server


def test_the_loop_shows_the_model_each_verdict_and_keeps_the_best(service, tmp_path):
    kernel = example("rms_norm", "triton_right")
    right = f"Here:\n```python\n{kernel}```\n"
    wrong = right.replace("row *= scale * ", "row *= ")
    replies = [(200, {"choices": [{"message": {"content": text}}]}, {}) for text in (None, wrong, right)]
    with scripted_server(*replies) as (url, requests):
        options = ["--endpoint", f"{url}/v1", "--model", "m", "--turns", "3", "--out", tmp_path / "best.md"]
        ran = subprocess.run(
            [sys.executable, ROOT / "examples/refine_loop.py", "rms_norm", *options],
            env=os.environ
            | {"KERNELJUDGE_URL": service[0].url, "OPENAI_API_KEY": "key", "no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            check=False,
        )
    assert (ran.returncode, (tmp_path / "best.md").read_text()) == (0, right), ran.stderr
    assert (requests[2]["path"], requests[2]["headers"]["Authorization"]) == (
        "/v1/chat/completions",
        "Bearer key",
    )
    said = [message["content"] for message in requests[2]["body"]["messages"]]
    assert "## Hardware\n\nIt runs on a CPU" in said[0]
    assert ("answer is empty" in said[2], said[3], said[4].startswith("Verdict: wrong_answer")) == (
        True,
        wrong,
        True,
    )


def test_the_reward_skips_null_scores_but_not_empty_answers(tmp_path):
    results = {"fast": accepted(1.7), "wrong": WRONG, "unlucky": refused("system_error")}
    with started(tmp_path) as api, ThreadPoolExecutor(1) as pool:
        running = pool.submit(kernel_rewards, api.client, "mixed_gemm", [*results, ""])
        eventually(lambda: api.work(lambda job: results[job.request.source]) is None or running.done())
        assert (running.result(), api.ranks()) == ([2, 0, None, 0], [])
        with pytest.raises(RequestRefused, match="no problem named"):
            kernel_rewards(api.client, "absent", ["x"])
    assert (advantages([2, None, 0]), advantages([None, None])) == ([1, 0, -1], [0, 0])
