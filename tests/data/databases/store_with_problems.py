"""Saves a data folder with imported problems, and its backup, as the installed release writes them.

The files in `0003_with_problems` are from be65f71. It uses only the command and HTTP.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from store import work

NAME = "kernelbench/1/19"
PROBLEM = """import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.{}()


def get_inputs():
    return [torch.randn(33, 65)]
"""


def fill(api):
    """Fills the database, and returns the paths whose responses must not change."""

    def submit(name, source):
        return api.post(
            "/v1/submissions", json={"problem": NAME, "source": source, "submitter": name}
        ).json()["id"]

    ids = [submit("ann", "x = 1"), submit("cheat", "x = 2"), submit("twin", "x = 2")]
    work(api, {"ann": 1.5, "cheat": 9, "twin": 8}, problem=NAME)
    api.post(f"/v1/submissions/{ids[1]}/disqualify", json={"reason": "It reads the answer."})
    api.post("/v1/rescores", json={"submitter": "ann"})
    work(api, {"ann": 2, "twin": 8}, problem=NAME)
    ids.append(submit("queued", "x = 3"))
    paths = [f"/v1/{kind}/{NAME}" for kind in ("problems", "leaderboards", "records")]
    return [*paths, "/v1/problems/kernelbench/1/22", *(f"/v1/submissions/{one}?source=true" for one in ids)]


def main(out):
    command = [sys.executable, "-P", "-m", "kerneljudge_cli"]
    os.environ |= {"KERNELJUDGE_WORKER_TOKEN": "for-workers", "KERNELJUDGE_DATA_DIR": str(out / "data")}
    with tempfile.TemporaryDirectory() as folder:
        (level := Path(folder, "level1")).mkdir()
        for name in ("19_relu", "22_tanh"):
            (level / f"{name}.py").write_text(PROBLEM.format(name[3:]))
        subprocess.run([*command, "problems", "import", level], check=True)
    with subprocess.Popen([*command, "api", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        lines = (re.search(r"Listening on (http://[\d.]+:\d+)", line) for line in server.stderr)
        try:
            with httpx.Client(base_url=next(filter(None, lines))[1]) as api:
                answers = {path: api.get(path).raise_for_status().json() for path in fill(api)}
        finally:
            server.terminate()
    subprocess.run([*command, "backup", out / "backup.db"], check=True)
    (out / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
