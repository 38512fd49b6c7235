"""A disk that is full, and a database file that is damaged, emptied or opened twice."""

import contextlib
import itertools
import os
import sqlite3
import subprocess
from unittest import mock

import pytest
from sqlalchemy import event

from kerneljudge import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.db.backup import back_up, restore
from kerneljudge_api.db.disk_space import DiskSpace
from tests.support.api_harness import REQUEST, WORKER, WRONG, assert_refused, started
from tests.support.harness import eventually

_NUMBERS = itertools.count()


def large(chars=100_000):
    """Returns a request whose source no other has."""
    return REQUEST | {"source": f"# {next(_NUMBERS)}".ljust(chars, "#")}


@contextlib.contextmanager
def disk(folder, mib):
    mount = ["mount", "-t", "tmpfs", "-o", f"size={mib}m", "none", folder]
    if os.geteuid() or subprocess.run(mount, check=False).returncode:
        pytest.skip("mounting a small disk takes root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_up(api):
    """Submits until the disk is full, and returns the ids that were acknowledged."""
    ids = []
    while (reply := api.post("/v1/submissions", json=large())).status_code == 202:
        ids.append(reply.json()["id"])
        assert len(ids) < 200
    assert_refused(reply, 507, "disk is full")
    return ids


def assert_intact(api, ids):
    assert [one.id for one in api.client.submissions()] == ids[::-1]
    with api.service.database.engine.connect() as db:
        assert db.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def assert_works(api):
    api.work(lambda job: WRONG)
    assert (api.shown(api.judged(WRONG))["status"], api.get("/healthz").status_code) == ("done", 200)


def test_the_last_of_the_disk_is_kept_for_verdicts(tmp_path):
    with started(tmp_path) as api:
        sent = api.submit()
    with started(tmp_path, min_free_mb=1 << 40) as api:
        assert fill_up(api) == []
        assert_refused(api.post("/v1/batches", json={"submissions": [REQUEST]}), 507, "disk is full")
        assert api.get("/healthz").status_code == 507
        assert (api.worker.answer(api.take(), WRONG), api.shown(sent)["status"]) == (True, "done")


def test_a_write_that_finds_no_room_is_refused_damages_nothing_and_fails_the_health_check(tmp_path):
    with started(tmp_path) as api:
        engine = api.service.database.write_engine
        event.listen(engine, "checkout", lambda db, *_: db.execute("PRAGMA max_page_count = 400"))
        assert_intact(api, fill_up(api))
        assert_refused(api.get("/healthz"), 503, "no job can be claimed")
        assert_works(api)


def test_a_disk_that_really_fills_takes_work_again_once_there_is_room(tmp_path):
    with disk(tmp_path, 4):
        (tmp_path / "ballast").write_bytes(bytes(2 << 20))
        with started(tmp_path, min_free_mb=0) as api:
            assert_intact(api, ids := fill_up(api))
            (tmp_path / "ballast").unlink()
            assert_intact(api, [*ids, api.submit(**large())])


def test_a_batch_that_would_fill_the_disk_is_refused_and_so_is_one_whose_verdicts_would(tmp_path):
    with disk(tmp_path, 30):
        with started(tmp_path, min_free_mb=12) as api:
            sent = api.submit()
            for items in ([large() for _ in range(170)], [REQUEST] * 3000):
                assert_refused(api.post("/v1/batches", json={"submissions": items}), 507, "too full for this")
            assert_intact(api, [sent])
        with started(tmp_path, min_free_mb=12) as api:
            assert_works(api)


def test_a_batch_that_runs_out_of_room_halfway_leaves_nothing_and_a_working_service(tmp_path):
    with disk(tmp_path, 12), mock.patch.object(DiskSpace, "check"):  # As if another program took the room.
        with started(tmp_path) as api:
            sent = api.submit()
            for count in (70, 130):  # The database runs out first, and then the file that receives the body.
                reply = api.post("/v1/batches", json={"submissions": [large() for _ in range(count)]})
                assert_refused(reply, 507, "disk is full")
                assert_intact(api, [sent])
                assert api.client.queue().waiting["batch"] == 0
            eventually(lambda: api.post("/v1/submissions", json=REQUEST).is_success)
            assert_works(api)
        with started(tmp_path) as api:
            assert_works(api)


def test_pruning_makes_room_although_the_file_does_not_shrink(tmp_path):
    with disk(tmp_path, 50), started(tmp_path, min_free_mb=42) as api:
        ids = fill_up(api)
        assert (
            len(api.work(lambda job: WRONG)) == api.client.prune(older_than_days=0).deleted == len(ids) > 10
        )
        eventually(lambda: api.post("/v1/submissions", json=large(1_000_000)).is_success)


def damage(file, find_page):
    with contextlib.closing(sqlite3.connect(file)) as db:
        page = find_page(db)
    with file.open("r+b") as opened:
        opened.seek((page - 1) * 4096)
        opened.write(b"\xff" * 4096)


def test_a_damaged_queue_refuses_work_fails_the_health_check_and_is_mended_by_a_restore(tmp_path):
    folder, file = tmp_path / "data", tmp_path / "data/kerneljudge.db"
    with started(folder) as api:
        sent = api.submit()
        back_up(Settings(data_dir=folder), tmp_path / "backup")
    root = "SELECT rootpage FROM sqlite_master WHERE name = 'evaluations'"
    damage(file, lambda db: db.execute(root).fetchone()[0])
    with started(folder) as api:
        claim = api.post("/v1/jobs/next", json={"worker": "w", "hardware": "cpu"}, headers=WORKER)
        for reply in (claim, api.get("/healthz"), api.post("/v1/submissions", json=REQUEST)):
            assert_refused(reply, 503, "database is damaged")
    with pytest.raises(KernelJudgeError, match=f"Cannot read the database {file}: .*malformed"):
        back_up(Settings(data_dir=folder), tmp_path / "second")
    restore(Settings(data_dir=tmp_path / "new"), tmp_path / "backup")
    with started(tmp_path / "new") as api:
        assert_works(api)
        assert api.shown(sent)["status"] == "done"


def test_a_job_whose_text_is_damaged_holds_up_no_other(tmp_path):
    file = tmp_path / "kerneljudge.db"
    with started(tmp_path) as api:
        damaged, sound = api.submit(source="@" * 20_000), api.submit()
    damage(file, lambda _: file.read_bytes().index(b"@" * 4092) // 4096 + 1)
    with started(tmp_path) as api:
        assert [api.worker.take() for _ in range(3)] == [None] * 3
        assert api.worker.answer(api.take(sound), WRONG)
        result = api.shown(damaged)["result"]
        assert (result["verdict"], "text is damaged" in result["message"]) == ("system_error", True)
        assert_refused(api.post("/v1/submissions", json=REQUEST), 503, "database is damaged")


def test_a_database_of_no_bytes_is_not_taken_for_a_new_one(tmp_path):
    with started(tmp_path) as api:
        key = api.client.create_key("ann")
        back_up(Settings(data_dir=tmp_path), tmp_path / "backup")
    (tmp_path / "kerneljudge.db").write_bytes(b"")
    for _ in range(2):
        with (
            pytest.raises(KernelJudgeError, match=r"kerneljudge\.db has 0 bytes.*restore"),
            started(tmp_path),
        ):
            pass
    restore(Settings(data_dir=tmp_path), tmp_path / "backup")
    with started(tmp_path) as api:
        assert api.get("/v1/queue").status_code == 401
        api.headers["Authorization"] = f"Bearer {key.secret}"
        assert_works(api)


def test_a_second_api_on_one_file_is_refused_and_the_first_goes_on(tmp_path):
    with started(tmp_path) as api:
        for options in ({}, {"database_url": f"sqlite:///{tmp_path}/../{tmp_path.name}/kerneljudge.db"}):
            with (
                pytest.raises(KernelJudgeError, match="Another service is using"),
                started(tmp_path, **options),
            ):
                pass
        assert_works(api)
