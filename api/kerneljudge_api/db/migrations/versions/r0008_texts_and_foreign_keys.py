"""Store each text once, add foreign keys, and stop storing leases, heartbeats and the teams' turns."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_ROWS_AT_ONCE = 200
_OWNER = "CASCADE"
# For each table, its columns that name a row: the table of that row, and what deleting it does.
_FOREIGN_KEYS: dict[str, dict[str, tuple[str, str | None]]] = {
    "submissions": {"batch": ("batches", None), "evaluation": ("evaluations", None)},
    "requests": {"submission": ("submissions", _OWNER)},
    "request_texts": {"submission": ("submissions", _OWNER), "text": ("texts", None)},
    "tags": {"submission": ("submissions", _OWNER)},
    "evaluations": {
        "submission": ("submissions", _OWNER),
        "confirms": ("evaluations", None),
        "code": ("texts", None),
    },
    "entries": {"evaluation": ("evaluations", None)},
    "batch_items": {"batch": ("batches", _OWNER), "submission": ("submissions", _OWNER)},
    "rescore_items": {
        "rescore": ("rescores", None),
        "submission": ("submissions", _OWNER),
        "before": ("evaluations", None),
        "after": ("evaluations", None),
    },
    "rulings": {"submission": ("submissions", None)},
}
_DROPPED_COLUMNS = {"evaluations": ("extracted_code", "lease_until")}
_INDEXES = {
    "tags": ("submission",),
    "request_texts": ("text",),
    "rescore_items": ("submission", "before", "after"),
}
_SPARSE_INDEXES = [
    ("submissions", "batch", "number"),
    ("submissions", "evaluation"),
    ("evaluations", "confirms"),
    ("evaluations", "code"),
    ("batches", "stage"),
]


def upgrade() -> None:
    _add_tables_and_columns()
    db, found = op.get_bind(), sa.MetaData()
    _use_fast_compression(db)
    found.reflect(db)
    _move_requests_texts(db, found)
    _move_extracted_code(db, found)
    _copy_seeds_to_repeats(db, found.tables["evaluations"])
    op.execute(
        "INSERT INTO hardware SELECT hardware FROM workers "
        "UNION SELECT hardware FROM submissions WHERE hardware IS NOT NULL"
    )
    op.drop_table("workers")
    op.drop_table("teams")
    op.drop_index("ix_evaluations_queue", "evaluations")
    op.drop_index("ix_evaluations_board", "evaluations")
    _add_foreign_keys()
    _add_indexes()


def _add_tables_and_columns() -> None:
    op.create_table(
        "texts",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("digest", sa.String(64), nullable=False, unique=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "request_texts", *(sa.Column(name, _NUMBER, primary_key=True) for name in ("submission", "text"))
    )
    op.create_table("hardware", sa.Column("name", sa.String(200), primary_key=True))
    op.add_column("evaluations", sa.Column("code", _NUMBER))
    op.add_column("batches", sa.Column("stage", sa.String(32)))
    op.add_column("batches", sa.Column("touched_at", sa.DateTime))
    op.add_column("rescores", sa.Column("applied_to", _NUMBER))
    op.add_column("keys", sa.Column("reads_per_minute", sa.Integer))
    op.add_column("keys", sa.Column("charged_at", sa.Double))
    op.add_column("state", sa.Column("rebuilds", _NUMBER, nullable=False, server_default="0"))


def _use_fast_compression(db: sa.Connection) -> None:
    """PostgreSQL compresses most results, and by its default method that is much of a verdict's cost."""
    has_lz4 = "SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
    if db.dialect.name == "postgresql" and db.exec_driver_sql(has_lz4).first():
        op.execute("ALTER TABLE evaluations ALTER result SET COMPRESSION lz4")
        op.execute("ALTER TABLE texts ALTER content SET COMPRESSION lz4")


def _pages(db: sa.Connection, key: Any, column: Any, *conditions: Any) -> Iterator[Sequence[Any]]:
    """Yields the key and the column of the matching rows, a few at a time."""
    page, last = sa.select(key, column).where(*conditions).order_by(key).limit(_ROWS_AT_ONCE), -1
    while rows := db.execute(page.where(key > last)).all():
        yield rows
        last = rows[-1][0]


def _store(db: sa.Connection, texts: sa.Table, given: Iterable[str]) -> dict[str, int]:
    """Stores those of the texts that are new, and returns the number of each."""
    by_digest = {hashlib.sha256(text.encode()).hexdigest(): text for text in given}
    stored = sa.select(texts.c.digest, texts.c.number).where(texts.c.digest.in_(list(by_digest)))
    if new := by_digest.keys() - set(db.scalars(stored)):
        db.execute(sa.insert(texts), [{"digest": one, "content": by_digest[one].encode()} for one in new])
    return {by_digest[digest]: number for digest, number in db.execute(stored)}


def _move_requests_texts(db: sa.Connection, found: sa.MetaData) -> None:
    requests = found.tables["requests"]
    change = sa.update(requests).where(requests.c.submission == sa.bindparam("of"))
    for rows in _pages(db, requests.c.submission, requests.c.request):
        parsed = {submission: json.loads(text) for submission, text in rows}
        places = [
            (submission, holder, name)
            for submission, request in parsed.items()
            for holder, names in ((request, ("source", "reference")), (request.get("files", {}),) * 2)
            for name in names
            if holder.get(name) is not None
        ]
        numbers = _store(db, found.tables["texts"], (holder[name] for _, holder, name in places))
        for _, holder, name in places:
            holder[name] = numbers[holder[name]]
        links = {(submission, holder[name]) for submission, holder, name in places}
        db.execute(sa.insert(found.tables["request_texts"]), [{"submission": s, "text": t} for s, t in links])
        db.execute(
            change,
            [{"of": n, "request": json.dumps(one, separators=(",", ":"))} for n, one in parsed.items()],
        )


def _move_extracted_code(db: sa.Connection, found: sa.MetaData) -> None:
    evaluations = found.tables["evaluations"]
    change, code = (
        sa.update(evaluations).where(evaluations.c.number == sa.bindparam("of")),
        evaluations.c.extracted_code,
    )
    for rows in _pages(db, evaluations.c.number, code, code.is_not(None)):
        numbers = _store(db, found.tables["texts"], (text for _, text in rows))
        db.execute(change, [{"of": number, "code": numbers[text]} for number, text in rows])


def _copy_seeds_to_repeats(db: sa.Connection, evaluations: sa.Table) -> None:
    """Gives each repeated result its original's seed, so that it can be replayed once that is pruned."""
    row, original = evaluations.c, evaluations.alias("original").c
    seed = sa.select(original.seed).where(original.id == sa.bindparam("origin")).scalar_subquery()
    change = (
        sa.update(evaluations).where(row.number == sa.bindparam("of")).values(seed=sa.func.coalesce(seed, ""))
    )
    for rows in _pages(db, row.number, row.result, row.result.like('%"cached":true%')):
        results = [(number, json.loads(text)) for number, text in rows]
        if repeats := [
            {"of": n, "origin": one.get("cached_from")} for n, one in results if one.get("cached")
        ]:
            db.execute(change, repeats)


def _add_foreign_keys() -> None:
    for table, keys in _FOREIGN_KEYS.items():
        options = {"sqlite_with_rowid": table not in ("tags", "request_texts")}
        with op.batch_alter_table(table, table_kwargs=options) as batch:
            for column in _DROPPED_COLUMNS.get(table, ()):
                batch.drop_column(column)
            for column, (target, on_delete) in keys.items():
                batch.create_foreign_key(
                    f"fk_{table}_{column}", target, [column], ["number"], ondelete=on_delete, deferrable=True
                )


def _add_indexes() -> None:
    op.create_index(
        "ix_evaluations_board", "evaluations", ["problem", "problem_version", "hardware", "finished_at"]
    )
    for table, columns in _INDEXES.items():
        for column in columns:
            op.create_index(f"ix_{table}_{column}", table, [column])
    for table, first, *more in _SPARSE_INDEXES:
        is_set = sa.text(f"{first} IS NOT NULL")
        op.create_index(
            f"ix_{table}_{first}", table, [first, *more], sqlite_where=is_set, postgresql_where=is_set
        )
