"""Give each submission many evaluations, and add boards, batches, re-scores and rulings."""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

from kerneljudge.models.results import Result

revision = "0002"
down_revision = "0001"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_KINDS: dict[str, Any] = {"number": _NUMBER, "int": sa.Integer, "real": sa.Double, "bool": sa.Boolean}
_KINDS |= {"word": sa.String(32), "hash": sa.String(64), "label": sa.String(200), "text": sa.Text}
_KINDS |= {"time": sa.DateTime, "json": sa.JSON}

# Each column is name:kind, then * if it is of the primary key, ! if it is unique and ? if it may be null.
_IDENTITY = "number:number* id:word! created_at:time"
_OUTCOME = "verdict:word? problem_version:hash? hardware:label? evaluator:hash? score:real? speedup:real?"
_TABLES = {
    "submissions": f"""{_IDENTITY} status:word finished_at:time? idempotency_key:label!? problem:label?
        submitter:label tags:json competes:bool batch:number? disqualified:text? evaluation:number?
        {_OUTCOME}""",
    "requests": "submission:number* request:text",
    "tags": "tag:label* submission:number*",
    "evaluations": f"""{_IDENTITY} submission:number problem:label? purpose:word rescore:number
        confirms:number? priority:int status:word finished_at:time? seed:hash attempts:int lease_until:time?
        wanted_hardware:label? wanted_version:hash? counts:bool confirmed:bool ranked:bool {_OUTCOME}
        low:real? high:real? time_us:real? timing_verified:bool? result:text?""",
    "problem_texts": "version:hash* source:text",
    "entries": """evaluation:number* problem:label problem_version:hash hardware:label is_best:bool
        submitter:label submission_id:word score:real speedup:real low:real high:real time_us:real
        timing_verified:bool confirmed:bool submitted_at:time finished_at:time""",
    "shown": "problem:label* version:hash revision:number held_by:number?",
    "batches": f"""{_IDENTITY} idempotency_key:label!? digest:hash owner:label? is_cancelled:bool
        last_turn:number""",
    "batch_items": "batch:number* position:int* submission:number!? error:text? turn:number?",
    "rescores": f"""{_IDENTITY} idempotency_key:label!? request:text status:word total:number
        estimated_s:real? cursor:number? published_at:time? report:text?""",
    "rescore_items": "rescore:number* submission:number* before:number after:number? kind:word?",
    "rulings": "number:number* submission:number action:word reason:text at:time",
}
_INDEXES = {
    "submissions": {name: f"{name} number" for name in ("problem", "submitter", "verdict", "hardware")},
    "evaluations": {
        "queue": "status priority number",
        "submission": "submission rescore",
        "board": "problem problem_version hardware",
        "rescore": "rescore status",
    },
    "entries": {
        "order": "problem is_best problem_version hardware score speedup",
        "submitter": "problem problem_version hardware submitter is_best",
    },
    "batch_items": {"turn": "batch turn"},
    "rescore_items": {"kind": "rescore kind submission"},
    "rulings": {"submission": "submission"},
}


def upgrade() -> None:
    db = op.get_bind()
    old = sa.Table("submissions", sa.MetaData(), autoload_with=db)
    earlier = sa.table("earlier", *(sa.column(column.name, column.type) for column in old.columns))
    op.execute("CREATE TABLE earlier AS SELECT * FROM submissions")
    op.drop_table("submissions")
    tables = {name: _create(name, columns) for name, columns in _TABLES.items()}
    versions: dict[str, str] = {}
    with db.execute(sa.select(earlier).order_by(earlier.c.created_at, earlier.c.id)) as rows:
        for some in rows.mappings().partitions(500):
            _copy(db, tables, some)
            versions |= {row["problem"]: row["problem_version"] for row in some if row["ranked"]}
    for problem, version in versions.items():
        db.execute(sa.insert(tables["shown"]).values(problem=problem, version=version, revision=0))
    op.drop_table("earlier")


def _create(name: str, columns: str) -> sa.Table:
    def column(text: str) -> sa.Column[Any]:
        title, _, kind = text.partition(":")
        marks = {"primary_key": "*" in kind, "unique": "!" in kind, "nullable": "?" in kind}
        return sa.Column(title, _KINDS[kind.rstrip("*!?")], autoincrement=title == "number", **marks)  # type: ignore[arg-type]

    table = op.create_table(name, *map(column, columns.split()), sqlite_with_rowid=name != "tags")
    for index, indexed in _INDEXES.get(name, {}).items():
        op.create_index(f"ix_{name}_{index}", name, indexed.split())
    return table


def _copy(db: sa.Connection, tables: dict[str, sa.Table], rows: Sequence[sa.RowMapping]) -> None:
    def add(name: str, values: dict[str, Any]) -> Any:
        own = {key: value for key, value in values.items() if key in tables[name].c}
        return db.execute(sa.insert(tables[name]), own).inserted_primary_key

    for row in rows:
        values = {**row, "competes": True, "purpose": "first", "rescore": 0, "priority": 1}
        values |= {"counts": row["result"] is not None, "confirmed": False, **_of_result(row["result"])}
        values["submission"] = number = add("submissions", values)[0]
        add("requests", values)
        for tag in set(row["tags"]):
            add("tags", {"tag": tag, "submission": number})
        evaluation, submissions = add("evaluations", values)[0], tables["submissions"]
        if values["counts"]:
            db.execute(
                sa.update(submissions).where(submissions.c.number == number).values(evaluation=evaluation)
            )


def _of_result(stored: dict[str, Any] | None) -> dict[str, Any]:
    if stored is None:
        return {}
    result = Result.model_validate(stored)
    low, high = result.speedup_interval() or (None, None)
    timing = {
        "low": low,
        "high": high,
        "time_us": result.time_us,
        "timing_verified": bool(result.timing_verified),
    }
    return {"result": json.dumps(stored), "verdict": result.verdict, **timing}
