"""Storing each text once, under its hash, and storing requests that name such texts."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, delete, exists, insert, select
from sqlalchemy.dialects import postgresql, sqlite

from kerneljudge.models.submissions import SubmissionRequest
from kerneljudge_api.db.membership import is_among
from kerneljudge_api.db.schema import evaluations, request_texts, requests, texts
from kerneljudge_api.db.transactions import in_chunks
from kerneljudge_api.exceptions import NotFound

T, R, Link = texts.c, requests.c, request_texts.c

_TEXT_FIELDS = ("source", "reference")
_NUMBERS = select(T.digest, T.number).where(T.digest.in_(bindparam("digests", expanding=True)))
_INSERT_NEW = {
    "sqlite": sqlite.insert(texts).on_conflict_do_nothing(),
    "postgresql": postgresql.insert(texts).on_conflict_do_nothing(),
}
_INSERT_REQUEST, _INSERT_LINK = insert(requests), insert(request_texts)
_REQUESTS_WITH_TEXTS = (
    select(R.submission, R.request, T.number, T.content)
    .outerjoin_from(requests, request_texts, Link.submission == R.submission)
    .outerjoin(texts, T.number == Link.text)
    .where(is_among(R.submission, "of"))
)


def store_texts(db: Connection, given: Iterable[str]) -> dict[str, int]:
    """Stores those of the texts that are new. Returns the number of each."""
    by_digest = {hashlib.sha256(text.encode()).hexdigest(): text for text in set(given)}
    numbers: dict[str, int] = {}
    for digests in in_chunks(sorted(by_digest)):  # In one order, so that two writers cannot deadlock.
        numbers.update(db.execute(_NUMBERS, {"digests": digests}).all())
        if new := [digest for digest in digests if digest not in numbers]:
            rows = [{"digest": digest, "content": by_digest[digest].encode()} for digest in new]
            db.execute(_INSERT_NEW[db.dialect.name], rows)
            numbers.update(db.execute(_NUMBERS, {"digests": new}).all())
    return {text: numbers[digest] for digest, text in by_digest.items()}


def read_texts(db: Connection, numbers: Collection[int]) -> dict[int, str]:
    rows = db.execute(select(T.number, T.content).where(T.number.in_(numbers))) if numbers else ()
    return {number: content.decode() for number, content in rows}


def delete_if_unused(db: Connection, numbers: Collection[int]) -> None:
    """Deletes those of the texts that nothing names any more. It needs an exclusive transaction."""
    is_used = exists().where(Link.text == T.number) | exists().where(evaluations.c.code == T.number)
    for chunk in in_chunks(list(numbers)):
        db.execute(delete(texts).where(T.number.in_(chunk), ~is_used))


def texts_of(request: SubmissionRequest) -> list[str]:
    """Returns the request's source, reference and files."""
    return [text for text in (request.source, request.reference, *request.files.values()) if text is not None]


def store_requests(db: Connection, by_submission: Mapping[int, SubmissionRequest]) -> None:
    """Stores the request of each submission, which is given by its number."""
    numbers = store_texts(db, (text for request in by_submission.values() for text in texts_of(request)))
    rows, links = [], list[dict[str, int]]()
    for submission, request in by_submission.items():
        fields = _with_texts_replaced(request.model_dump(mode="json"), numbers)
        rows.append({"submission": submission, "request": json.dumps(fields, separators=(",", ":"))})
        links += ({"submission": submission, "text": numbers[text]} for text in set(texts_of(request)))
    db.execute(_INSERT_REQUEST, rows)
    db.execute(_INSERT_LINK, links)


def read_requests(db: Connection, submissions: Collection[int]) -> dict[int, SubmissionRequest]:
    """Returns the requests of the submissions with those numbers. One that was pruned is left out."""
    found = read_request_fields(db, submissions)
    return {submission: SubmissionRequest.model_validate(fields) for submission, fields in found.items()}


def read_request_fields(db: Connection, submissions: Collection[int]) -> dict[int, dict[str, Any]]:
    """Like `read_requests`, but returns each request's JSON as it is."""
    stored, found = {}, {}
    for submission, request, number, content in db.execute(
        _REQUESTS_WITH_TEXTS, {"of": list(submissions)}
    ).all():
        stored[submission] = request
        if number is not None and number not in found:
            found[number] = content.decode()
    return {
        submission: _with_texts_replaced(from_json(request), found) for submission, request in stored.items()
    }


def read_request(db: Connection, submission: int) -> SubmissionRequest:
    if (request := read_requests(db, [submission]).get(submission)) is None:
        raise NotFound("The submission has been pruned.")
    return request


def _with_texts_replaced(fields: dict[str, Any], replacements: Mapping[Any, Any]) -> dict[str, Any]:
    """Puts numbers in place of a request's texts, or the reverse."""
    replaced = {name: replacements[fields[name]] for name in _TEXT_FIELDS if fields.get(name) is not None}
    files = {path: replacements[file] for path, file in fields.get("files", {}).items()}
    return fields | replaced | {"files": files}
