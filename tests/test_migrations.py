"""Opening the record."""

import contextlib
import json
import sqlite3

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from api_harness import REQUEST, WRONG, accepted, started
from kerneljudge import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_api.database import open_database
from kerneljudge_api.schema import metadata


def test_the_migrations_build_the_schema(tmp_path):
    with open_database(Settings(data_dir=tmp_path)).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_or_damaged_database_is_refused(tmp_path):
    open_database(Settings(data_dir=tmp_path)).dispose()
    with contextlib.closing(sqlite3.connect(tmp_path / "kerneljudge.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(KernelJudgeError, match="newer kerneljudge"):
        open_database(Settings(data_dir=tmp_path))
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "kerneljudge.db").write_text("not a database" * 100)
    with pytest.raises(KernelJudgeError, match="Cannot open the database"):
        open_database(Settings(data_dir=tmp_path / "other"))


def first_schema(folder, rows):
    engine, config = create_engine(f"sqlite:///{folder}/kerneljudge.db"), Config()
    config.set_main_option("script_location", "kerneljudge_api:migrations")
    with engine.begin() as db:
        config.attributes["connection"] = db
        command.upgrade(config, "0001")
        for number, (name, status, result) in enumerate(rows):
            at = f"2026-01-0{number + 1} 00:00:00.000000"
            request = json.dumps(REQUEST | {"submitter": name, "tags": ["old"]})
            row = [
                name,
                status,
                at,
                at if result else None,
                f"key{number}",
                request,
                "mixed_gemm",
                name,
                '["old"]',
            ]
            row += [None, f"seed{number}", int(status != "queued"), None, result and result.model_dump_json()]
            is_ranked = bool(result and result.ranked)
            row += [is_ranked, result and result.problem_version, "NVIDIA H100" if is_ranked else None]
            row += [result and result.score, result and result.speedup]
            db.exec_driver_sql(f"INSERT INTO submissions VALUES ({', '.join('?' * len(row))})", tuple(row))
    engine.dispose()


def test_a_record_of_the_first_schema_opens_whole(tmp_path):
    done = [("slow", "done", accepted(1)), ("fast", "done", accepted(2)), ("wrong", "done", WRONG)]
    first_schema(tmp_path, [*done, ("waiting", "queued", None), ("stopped", "cancelled", None)])
    with started(tmp_path) as api:
        assert api.ranks() == [(1, "fast", 2), (2, "slow", 1)]
        assert [api.client.get(name).result for name, _, _ in done] == [result for _, _, result in done]
        listed = list(api.client.submissions(tag="old", source=True))
        assert [(one.status, one.created_at.day, one.source) for one in listed[:2]] == [
            ("cancelled", 5, "x = 1"),
            ("queued", 4, "x = 1"),
        ]
        assert [one.id for one in api.client.submissions(verdict="wrong_answer", stale=True)] == ["wrong"]
        repeat = REQUEST | {"submitter": "slow", "tags": ["old"]}
        assert api.client.submit(repeat, idempotency_key="key0").id == "slow"
        assert [(job.id, job.seed) for job in api.work(lambda job: WRONG)] == [("waiting", "seed3")]
