"""Opening and migrating. `tests/data/databases` has a database of each schema, as its release wrote it."""

import json
import shutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from kerneljudge import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.db import backup
from kerneljudge_api.db.engine import connect, known_schema_versions, open_database, write_transaction
from kerneljudge_api.db.schema import metadata, texts
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, bearer, expire_leases, started
from tests.support.harness import ROOT

pytestmark = pytest.mark.postgres_too

DATABASES = ROOT / "tests/data/databases"


def test_the_migrations_build_the_schema(tmp_path, database):
    with open_database(Settings(data_dir=tmp_path)).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_database_is_refused(tmp_path, database):
    with write_transaction(open_database(settings := Settings(data_dir=tmp_path))) as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for attempt in (open_database, lambda own: backup.back_up(own, tmp_path / "backup")):
        with pytest.raises(KernelJudgeError, match=r"newer kerneljudge: it has schema 9999.*Upgrade"):
            attempt(settings)


def test_a_damaged_database_is_refused(tmp_path):
    (tmp_path / "kerneljudge.db").write_text("not a database" * 100)
    with pytest.raises(KernelJudgeError, match="Cannot open the database"):
        open_database(Settings(data_dir=tmp_path))


def narrowed(new, old):
    """Returns `new` without the fields that are newer than `old`, or that depend on today's problems."""
    if isinstance(old, dict):
        return {name: old[name] if name == "outdated" else narrowed(new[name], old[name]) for name in old}
    if isinstance(old, list) and len(new) == len(old):
        return list(map(narrowed, new, old))
    return new


@pytest.mark.parametrize("schema", known_schema_versions())
def test_a_database_of_each_schema_opens_intact_and_its_jobs_continue(tmp_path, database, schema):
    stored = json.loads((DATABASES / f"{schema}.json").read_text())
    file = shutil.copy(DATABASES / f"{schema}.db", tmp_path / "kerneljudge.db")
    if database:
        with backup._open_backup(file) as source, write_transaction(connect(Settings())) as target:
            backup._copy_tables(source, target, schema)
    with started(tmp_path) as api:
        api.headers.update(bearer(stored["key"]) if stored["key"] else {})
        for path, old in stored["answers"].items():
            assert narrowed(api.get(path).json(), old) == old, path
        ids = {one["submitter"]: one["id"] for one in api.get("/v1/submissions?tag=old").json()["items"]}
        if not stored["key"]:
            repeat = REQUEST | {"source": "# ann\nx = 'é'", "submitter": "ann", "tags": ["old"]}
            assert api.client.submit(repeat, idempotency_key=f"of-{b'ann'.hex()}").id == ids["ann"]
        cpu = FakeWorker(api, hardware="cpu")
        assert [job.id for job in iter(cpu.take, None) if cpu.answer(job, WRONG)] == [ids["queued"]]
        new = api.submit()
        assert {job.id for job in api.work(lambda job: WRONG)} == {ids["particular"], new}
        expire_leases(api)
        job = api.worker.take()
        assert (job.id, api.worker.answer(job, WRONG)) == (ids["running"], True)
        with api.service.database.engine.connect() as db:
            contents = db.scalars(select(texts.c.content)).all()
            assert len(contents) == len(set(contents)) > 1
            assert database or db.exec_driver_sql("PRAGMA foreign_key_check").all() == []
