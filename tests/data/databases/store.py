"""Saves a small database as the installed release writes it, along with the API's responses about it.

Run it once for each new schema: `python tests/data/databases/store.py`. It speaks only HTTP.
"""

import contextlib
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

WORKER = {"Authorization": "Bearer for-workers"}
RELEASE_HEADER = "KernelJudge-Release"
ENVIRONMENT = {"hardware": "NVIDIA H100", "device": "cuda", "timer": "cuda_context_events"}


def post_as_worker(api, route, **fields):
    """Calls a route for workers. The API's own response says which release to claim to be."""
    release = api.get("/v1/jobs/greeting", headers=WORKER).headers.get(RELEASE_HEADER, "")
    headers, body = WORKER | {RELEASE_HEADER: release}, fields | {"worker": "store"}
    return api.post(f"/v1/jobs/{route}", json=body, headers=headers).raise_for_status()


def work(api, speedups, most=100, problem="mixed_gemm"):
    """Answers the queued jobs: with the submitter's speed-up, or as wrong if it has none."""
    version = api.get(f"/v1/problems/{problem}").json()["version"]
    common = {"problem_version": version, "environment": ENVIRONMENT | {"sandbox": [], "versions": {}}}
    for _ in range(most):
        leased = post_as_worker(api, "next", hardware="NVIDIA H100", wait_s=1.5)
        if leased.status_code == 204:
            return
        result = {"verdict": "wrong_answer", "message": "It differs by 2 µs \0 and more.", "score": 0}
        if speedup := speedups.get(leased.json()["request"]["submitter"]):
            result = {"verdict": "accepted", "message": "", "score": speedup, "ranked": True}
            result |= {"speedup": speedup, "time_us": 100 / speedup}
        result |= {"code_is_source": True} if speedup else {"extracted_code": "x = 'é'"}
        job = leased.json()
        post_as_worker(api, "outcome", job_id=job["id"], outcome=result | common, attempt=job["attempt"])


def fill(api):
    """Fills the database. Returns the paths whose responses must not change, and a key's secret if any."""

    def request(name):
        return {"problem": "mixed_gemm", "source": f"# {name}\nx = 'é'", "submitter": name, "tags": ["old"]}

    def submit(name, **fields):
        headers = {"Idempotency-Key": f"of-{name.encode().hex()}"}
        return api.post("/v1/submissions", json=request(name) | fields, headers=headers).json()["id"]

    ids = [submit(name) for name in ("ann", "bo", "zoë", "wrong")]
    batch = api.post("/v1/batches", json={"submissions": [request("cy"), {"source": ""}]}).json().get("id")
    work(api, {"ann": 1.5, "bo": 2, "zoë": 3, "cy": 1.2})
    api.post(f"/v1/submissions/{ids[2]}/disqualify", json={"reason": "It reads the answer."})
    rescore = api.post("/v1/rescores", json={"submitter": "bo"}).json().get("id")
    work(api, {"bo": 2.5})
    ids += [
        submit("cancelled", metadata={"step": 7}),
        submit("running"),
        submit("queued"),
        submit("particular", hardware="h100"),
    ]
    api.delete(f"/v1/submissions/{ids[4]}")
    assert post_as_worker(api, "next", hardware="NVIDIA H100").json()["id"] == ids[5]
    key = api.post("/v1/keys", json={"name": "keeper", "role": "maintainer", "max_queued": 9}).json()
    api.headers.update({"Authorization": f"Bearer {key['secret']}"} if "secret" in key else {})
    paths = [f"/v1/submissions/{one}{part}" for one in ids for part in ("?source=true", "/history")]
    paths += ["/v1/leaderboards/mixed_gemm", f"/v1/batches/{batch}", f"/v1/rescores/{rescore}"]
    return [*paths, "/v1/keys", "/v1/actions"], key.get("secret")


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "kerneljudge_cli", "api", "--port", "0", "--data", folder]
        environment = {name: value for name, value in os.environ.items() if "KERNELJUDGE_" not in name}
        environment["KERNELJUDGE_WORKER_TOKEN"] = "for-workers"
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
            lines = (re.search(r"Listening on (http://[\d.]+:\d+)", line) for line in server.stderr)
            try:
                with httpx.Client(base_url=next(filter(None, lines))[1]) as api:
                    paths, secret = fill(api)
                    answers = {path: got.json() for path in paths if (got := api.get(path)).is_success}
            finally:
                server.terminate()
        with contextlib.closing(sqlite3.connect(Path(folder, "kerneljudge.db"))) as database:
            (schema,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
            file = Path(__file__).with_name(f"{schema}.db")
            database.execute("VACUUM INTO ?", [str(file)])
    file.with_suffix(".json").write_text(json.dumps({"key": secret, "answers": answers}) + "\n")


if __name__ == "__main__":
    main()
