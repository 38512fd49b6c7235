"""Backups, and a disk that is full."""

import contextlib
import json
import os
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from kerneljudge import Client, KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.db.backup import back_up, restore
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, accepted, assert_refused, started
from tests.support.harness import run_command
from tests.support.kernels import RELU

LARGE = REQUEST | {"source": "#" * 300_000}


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
@pytest.mark.postgres_too
def test_a_backup_taken_under_load_restores_whole_into_either_database(tmp_path, database, postgres, target):
    (imported := tmp_path / "old" / "problems" / "set").mkdir(parents=True)
    (imported / "relu.py").write_text(RELU)
    file, stopping = tmp_path / "backup", threading.Event()
    with started(tmp_path / "old", maintainer_token="keeper") as api, ThreadPoolExecutor(1) as pool:
        ranked = api.judged(accepted(2))
        ann = Client(api.url, (key := api.client.create_key("ann")).secret)
        before, sent = api.client.get(ranked, source=True), [ann.submit(REQUEST).id]
        load = pool.submit(lambda: [ann.submit(REQUEST) for _ in iter(stopping.is_set, True)])
        made = back_up(Settings(data_dir=tmp_path / "old"), file)
        stopping.set()
        sent += (one.id for one in load.result())
    assert (made.imported_problems, file.stat().st_mode & 0o777) == (1, 0o600)
    new = {"database_url": postgres.new_database() if target == "postgresql" else None}
    assert restore(Settings(data_dir=tmp_path / "new", **new), file) == made
    with started(tmp_path / "new", maintainer_token="keeper", **new) as api:
        assert (api.client.get(ranked, source=True), api.ranks()) == (before, [(1, "anonymous", 2)])
        later = Client(api.url, key.secret).submit(REQUEST | {"problem": "set/relu"}).id
        assert [job.id for job in api.work(lambda job: WRONG)] == [*sent[: made.submissions - 1], later]


@pytest.mark.slow
def test_nothing_is_overwritten_and_a_bad_file_is_named(tmp_path):
    with started(data := tmp_path / "data") as api:
        api.submit()
    file = tmp_path / "b"
    assert "Saved 1 submissions" in run_command("backup", file, "--data", data).stdout
    assert (
        json.loads(run_command("restore", file, "--data", tmp_path / "new", "--json").stdout)["submissions"]
        == 1
    )
    (tmp_path / "text").write_text("not a database" * 100)
    (tmp_path / "half").write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    (tmp_path / "empty").touch()
    with contextlib.closing(sqlite3.connect(file)) as backup, backup:
        backup.execute("VACUUM INTO ?", [str(tmp_path / "whole")])
        backup.execute("INSERT INTO imported_problems VALUES ('../outside.py', x'00')")
    for do, folder, name, words in [
        (back_up, "data", "b", "exists already"),
        (back_up, "nothing", "c", "no database here"),
        (back_up, "data", "no/c", "Cannot write"),
        (restore, "data", "whole", "would be lost"),
        (restore, "other", "absent", "Cannot read"),
        (restore, "other", "text", "Cannot read"),
        (restore, "other", "half", "Cannot read"),
        (restore, "other", "empty", "not a backup"),
        (restore, "other", "b", "outside"),
    ]:
        with pytest.raises(KernelJudgeError, match=words):
            do(Settings(data_dir=tmp_path / folder), tmp_path / name)
    assert not (tmp_path / "c").exists()


def fill_up(api):
    """Submits until the disk is full, and returns the ids that were acknowledged."""
    ids = []
    while (reply := api.post("/v1/submissions", json=LARGE)).status_code == 202:
        ids.append(reply.json()["id"])
        assert len(ids) < 100
    assert_refused(reply, 507, "disk is full")
    return ids


def assert_intact(api, ids):
    assert [one.id for one in api.client.submissions()] == ids[::-1]
    with api.service.database.engine.connect() as db:
        assert db.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_the_last_of_the_disk_is_kept_for_verdicts(tmp_path):
    with started(tmp_path) as api:
        sent = api.submit()
    with started(tmp_path, min_free_mb=1 << 40) as api:
        assert fill_up(api) == []
        assert_refused(api.post("/v1/batches", json={"submissions": [REQUEST]}), 507, "disk is full")
        assert api.get("/healthz").status_code == 507
        assert (FakeWorker(api).answer(FakeWorker(api).take(), WRONG), api.shown(sent)["status"]) == (
            True,
            "done",
        )


def test_a_write_that_finds_no_room_is_refused_and_damages_nothing(tmp_path):
    with started(tmp_path) as api:
        event.listen(
            api.service.database.engine, "checkout", lambda db, *_: db.execute("PRAGMA max_page_count = 400")
        )
        assert_intact(api, fill_up(api))


def test_a_disk_that_really_fills_takes_work_again_once_there_is_room(tmp_path):
    if (
        os.geteuid()
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", tmp_path], check=False).returncode
    ):
        pytest.skip("mounting a small disk takes root")
    try:
        (tmp_path / "ballast").write_bytes(bytes(1 << 20))
        with started(tmp_path, min_free_mb=0) as api:
            assert_intact(api, ids := fill_up(api))
            (tmp_path / "ballast").unlink()
            assert_intact(api, [*ids, api.submit(**LARGE)])
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
