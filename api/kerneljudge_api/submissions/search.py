"""Searching submissions. Paging is by row number, so a page costs the same however far back it lies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, case, func, select, true

from kerneljudge._shared.hardware import full_name
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Submission, SubmissionPage, Unranked
from kerneljudge.version import EVALUATOR_VERSION
from kerneljudge_api.db.schema import HELD, batch_items, batches, problems, submissions, tags
from kerneljudge_api.db.transactions import AnySelect
from kerneljudge_api.submissions import store

S = submissions.c

KEEPS_ITS_VERSION = func.coalesce(S.unranked, "").in_([Unranked.OTHER_VERSION, Unranked.TRIAL])
"""The submissions that are never judged by another version of their problem than at first."""
_MAX_PAGE_SOURCE_CHARS = 16 << 20


@dataclass(frozen=True)
class Search:
    """A caller's filters, turned into SQL."""

    selection: Selection
    sees_details: ColumnElement[bool] = field(default_factory=true)
    """The submissions whose private fields the filters may test.

    On others, a match would reveal the field.
    """
    sees_trials: bool = True
    ignores_case: bool = False
    """Whether names and tags match in any case. No index serves that."""
    edited: Mapping[str, str] = field(default_factory=dict)
    """The versions, by problem, that `outdated` takes as current although they are not yet."""

    @property
    def order(self) -> ColumnElement[int]:
        """The column to sort by: the submission's number, in the table whose index should be used."""
        return tags.c.submission if self.selection.tag else S.number

    def narrow(self, db: Connection, query: AnySelect) -> AnySelect:
        """Adds the filters to a query that selects from `submissions`."""
        if self.selection.tag:
            query = query.join(tags, tags.c.submission == S.number).where(
                self._equals(tags.c.tag, self.selection.tag)
            )
        return query.where(*self._conditions(db))

    def page(
        self, db: Connection, cursor: int | None, limit: int, with_source: Callable[[str], bool] | None = None
    ) -> SubmissionPage:
        """Returns a page of matches, the newest first.

        `with_source` says, for a submitter's name, whether to add the source. A page with source may end
        early, to limit its size.
        """
        query = self.narrow(db, store.SELECT_WITH_RESULT).order_by(self.order.desc()).limit(limit + 1)
        rows = db.execute(query if cursor is None else query.where(self.order < cursor)).all()
        items, chars = [], 0
        for row in rows[:limit]:
            submission = store.as_submission(row)
            if with_source and with_source(submission.submitter):
                submission = store.with_source(db, submission)
            items.append(submission)
            if (chars := chars + _text_chars(submission)) > _MAX_PAGE_SOURCE_CHARS:
                break
        return SubmissionPage(
            items=items, next=rows[len(items) - 1].number if len(rows) > len(items) else None
        )

    def _conditions(self, db: Connection) -> Iterator[ColumnElement[bool]]:
        selection = self.selection
        equal = {name: getattr(selection, name) for name in ("problem", "submitter", "verdict", "status")}
        equal["problem_version"] = selection.version
        if selection.hardware:
            equal["hardware"] = full_name(selection.hardware, hardware_seen(db))
        yield from (self._equals(S[name], value) for name, value in equal.items() if value is not None)
        yield S.status != HELD
        if not self.sees_trials:
            yield S.unranked.is_distinct_from(Unranked.TRIAL)
        if selection.tag:
            yield self.sees_details
        if selection.version:
            yield S.problem.is_not(None) | self.sees_details
        if selection.batch:
            items = select(batch_items.c.submission).join(batches, batches.c.number == batch_items.c.batch)
            yield S.number.in_(items.where(batches.c.id == selection.batch))
        if selection.since:
            yield S.created_at >= selection.since
        if selection.until:
            yield S.created_at < selection.until
        if selection.stale:
            yield S.verdict.is_not(None) & S.evaluator.is_distinct_from(EVALUATOR_VERSION)
        if selection.outdated:
            stored = select(problems.c.version).where(problems.c.name == S.problem).scalar_subquery()
            current = case(dict(self.edited), value=S.problem, else_=stored) if self.edited else stored
            yield (S.problem_version != current) & ~KEEPS_ITS_VERSION

    def _equals(self, column: ColumnElement[str], value: str) -> ColumnElement[bool]:
        if not self.ignores_case:
            return column == value
        # SQLite lowers only ASCII letters, so the usual spellings of other letters are listed.
        return func.lower(column).in_(
            [func.lower(one) for one in (value, value.lower(), value.upper(), value.title())]
        )


def _text_chars(submission: Submission) -> int:
    """Returns the length of the texts that were submitted or judged, or 0 if they are left out."""
    request = submission.request or {}
    files = request.get("files")
    texts = [
        submission.source,
        submission.code,
        request.get("reference"),
        *(files.values() if isinstance(files, dict) else ()),
    ]
    return sum(len(text) for text in texts if isinstance(text, str))


def hardware_seen(db: Connection) -> Iterator[str]:
    """Yields the name of each hardware on which a submission has been judged.

    It takes one index look-up for each name, whereas DISTINCT would read the whole index.
    """
    name: str | None = ""
    while name := db.scalar(select(func.min(S.hardware)).where(S.hardware > name)):
        yield name
