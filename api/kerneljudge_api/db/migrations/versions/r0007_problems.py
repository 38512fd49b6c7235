"""Store problems with their versions and times, the changes to boards, disqualified code, and sign-ins."""

import contextlib
import json
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from kerneljudge_api.db.code_digests import digest_of_code
from kerneljudge_problems.catalogue import natural_order
from kerneljudge_problems.parser import InvalidProblem, read_problem

revision = "0007"
down_revision = "0006"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_LABEL, _WORD, _HASH = sa.String(200), sa.String(32), sa.String(64)
_BYTEWISE_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_ROWS_AT_ONCE = 500


def upgrade() -> None:
    _create_problem_tables()
    _create_other_tables()
    op.add_column("submissions", sa.Column("unranked", _WORD))
    op.add_column("submissions", sa.Column("source_digest", _HASH))
    op.add_column("submissions", sa.Column("code_digest", _HASH))
    op.add_column("rescores", sa.Column("edits", sa.Text))
    db, found = op.get_bind(), sa.MetaData()
    found.reflect(db)
    current = db.execute(sa.select(found.tables["state"].c.catalogue)).scalar_one()
    _fill_problems(db, found, current)
    _fill_versions(db, found, current)
    _fill_board_changes(db, found)
    _fill_digests(db, found)
    op.drop_column("state", "catalogue")


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _create_problem_tables() -> None:
    op.create_table(
        "problems",
        sa.Column("name", _LABEL, primary_key=True),
        *(_required(name, _BYTEWISE_TEXT) for name in ("sort_key", "reversed_name")),
        *(sa.Column(name, _HASH) for name in ("version", "draft_version")),
        *(_required(name, sa.Text) for name in ("summary", "entry")),
        *(sa.Column(name, sa.DateTime) for name in ("opens_at", "closes_at", "retired_at")),
        _required("files", sa.JSON),
        _required("is_pushed", sa.Boolean),
    )
    op.create_index("ix_problems_order", "problems", ["sort_key", "name"])
    for column in ("reversed_name", "opens_at", "closes_at"):
        op.create_index(f"ix_problems_{column}", "problems", [column])
    op.create_table(
        "problem_versions",
        sa.Column("problem", _LABEL, primary_key=True),
        sa.Column("version", _HASH, primary_key=True),
        _required("created_at", sa.DateTime),
        _required("was_public", sa.Boolean),
        _required("reason", sa.Text),
    )


def _create_other_tables() -> None:
    op.create_table(
        "board_changes",
        sa.Column("number", _NUMBER, primary_key=True),
        _required("problem", _LABEL),
        _required("at", sa.DateTime),
        _required("kind", _WORD),
        _required("reason", sa.Text),
        sa.Column("problem_version", _HASH),
        sa.Column("submitter", _LABEL),
        sa.Column("submission_id", _WORD),
    )
    op.create_index("ix_board_changes_problem", "board_changes", ["problem", "number"])
    op.create_table(
        "disqualified_code", sa.Column("digest", _HASH, primary_key=True), _required("reason", sa.Text)
    )
    op.create_table(
        "sign_ins",
        sa.Column("digest", _HASH, primary_key=True),
        _required("key_digest", _HASH),
        _required("expires_at", sa.DateTime),
    )


def _fill_problems(db: sa.Connection, found: sa.MetaData, current: dict[str, str]) -> None:
    """Adds the problems that were being served. Their queued submissions keep those versions."""
    texts, evaluations = found.tables["problem_texts"], found.tables["evaluations"]
    for name, version in current.items():
        row: dict[str, Any] = {"name": name, "version": version, "summary": "", "entry": ""}
        row |= {"sort_key": natural_order(name.lower()), "reversed_name": name.lower()[::-1]}
        with contextlib.suppress(InvalidProblem):
            problem = read_problem(
                db.scalar(sa.select(texts.c.source).where(texts.c.version == version)), name
            )
            summary = "".join(character if character.isprintable() else " " for character in problem.summary)
            row |= {"summary": summary, "entry": problem.declaration.submission_entries[0]}
        db.execute(sa.insert(found.tables["problems"]), row | {"files": {}, "is_pushed": False})
    problems = found.tables["problems"].c
    version_then = sa.select(problems.version).where(problems.name == evaluations.c.problem).scalar_subquery()
    is_unfinished = evaluations.c.status.in_(["queued", "waiting", "running"]) & (
        evaluations.c.purpose == "first"
    )
    db.execute(sa.update(evaluations).where(is_unfinished).values(wanted_version=version_then))


def _fill_versions(db: sa.Connection, found: sa.MetaData, current: dict[str, str]) -> None:
    """Adds the current versions and all that judged something, each dated by its first use."""
    judged = found.tables["evaluations"].c
    first_uses = sa.select(judged.problem, judged.problem_version, sa.func.min(judged.created_at))
    first_uses = first_uses.where(judged.problem.is_not(None), judged.problem_version.is_not(None))
    dates = dict.fromkeys(current.items(), datetime.now(UTC).replace(tzinfo=None))
    for name, version, at in db.execute(first_uses.group_by(judged.problem, judged.problem_version)):
        dates[name, version] = at
    for (name, version), at in dates.items():
        row = {"problem": name, "version": version, "created_at": at, "was_public": True, "reason": ""}
        db.execute(sa.insert(found.tables["problem_versions"]), row)


def _fill_board_changes(db: sa.Connection, found: sa.MetaData) -> None:
    """Lists the rulings on ranked submissions, and the re-scores that were published or rolled back."""
    ruled, sent, judged = (found.tables[name].c for name in ("rulings", "submissions", "evaluations"))
    rescores, actions = found.tables["rescores"], found.tables["actions"].c
    columns = (sent.problem, ruled.at, ruled.action.label("kind"), ruled.reason, sent.submitter)
    was_ranked = sa.exists().where(judged.submission == sent.number, judged.ranked)
    rulings = sa.select(*columns, sent.id.label("submission_id")).where(ruled.submission == sent.number)
    rows = [dict(row) for row in db.execute(rulings.where(was_ranked).order_by(ruled.number)).mappings()]
    rollbacks = sa.select(actions.target, actions.at).where(actions.action == "roll_back_rescore")
    rolled_back_at = {row.target: row.at for row in db.execute(rollbacks)}
    for rescore in db.execute(sa.select(rescores).where(rescores.c.published_at.is_not(None))).all():
        for problem in json.loads(rescore.report or "{}").get("shown_before", {}):
            rows.append({"problem": problem, "at": rescore.published_at, "kind": "rescored", "reason": ""})
            if rescore.status == "rolled_back":
                at = rolled_back_at.get(rescore.id, rescore.published_at)
                rows.append({"problem": problem, "at": at, "kind": "rolled_back", "reason": ""})
    for row in sorted(rows, key=lambda row: row["at"]):
        db.execute(sa.insert(found.tables["board_changes"]), row)


def _fill_digests(db: sa.Connection, found: sa.MetaData) -> None:
    requests, submissions = found.tables["requests"], found.tables["submissions"]
    page = sa.select(requests).order_by(requests.c.submission).limit(_ROWS_AT_ONCE)
    change, last = sa.update(submissions).where(submissions.c.number == sa.bindparam("of")), -1
    while rows := db.execute(page.where(requests.c.submission > last)).all():
        digests = []
        for last, text in rows:
            request = json.loads(text)
            digest = digest_of_code(request.get("problem"), request.get("source"), request.get("files") or {})
            digests.append({"of": last, "source_digest": digest})
        db.execute(change, digests)
