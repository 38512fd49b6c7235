"""Backups."""

import contextlib
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import Client, KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.db.backup import back_up, restore
from tests.support.api_harness import REQUEST, WRONG, accepted, started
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
