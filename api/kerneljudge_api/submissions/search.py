"""Finding submissions. A page continues from a number, so it costs the same however far back it lies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, func, select, true

from kerneljudge._shared.hardware import full_name
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import SubmissionPage
from kerneljudge.version import EVALUATOR_VERSION
from kerneljudge_api.db.schema import batch_items, batches, submissions, tags
from kerneljudge_api.db.transactions import AnySelect
from kerneljudge_api.submissions import store

S = submissions.c

_PAGE_CHARS = 16 << 20


@dataclass(frozen=True)
class Search:
    selection: Selection
    versions: Mapping[str, str]
    """Each problem's current one."""
    sees_details: ColumnElement[bool] = field(default_factory=true)
    """Whose private fields the filters may look at. Otherwise a match would give a field away."""

    @property
    def order(self) -> ColumnElement[int]:
        """The submission's number, in the table whose index is to be walked."""
        return tags.c.submission if self.selection.tag else S.number

    def narrow(self, db: Connection, query: AnySelect) -> AnySelect:
        """`query` selects from the submissions."""
        if self.selection.tag:
            query = query.join(tags, tags.c.submission == S.number).where(tags.c.tag == self.selection.tag)
        return query.where(*self._conditions(db))

    def page(
        self, db: Connection, cursor: int | None, limit: int, with_source: Callable[[str], bool] | None = None
    ) -> SubmissionPage:
        """The newest first. `with_source` says whose source to add; such a page may end early."""
        query = self.narrow(db, store.WITH_RESULT).order_by(self.order.desc()).limit(limit + 1)
        rows = db.execute(query if cursor is None else query.where(self.order < cursor)).all()
        items, chars = [], 0
        for row in rows[:limit]:
            submission = store.as_submission(row)
            if with_source and with_source(submission.submitter):
                submission = store.with_source(db, submission)
            items.append(submission)
            if (chars := chars + len(submission.source or "")) > _PAGE_CHARS:
                break
        return SubmissionPage(
            items=items, next=rows[len(items) - 1].number if len(rows) > len(items) else None
        )

    def _conditions(self, db: Connection) -> Iterator[ColumnElement[bool]]:
        wanted = self.selection
        equal = {name: getattr(wanted, name) for name in ("problem", "submitter", "verdict", "status")}
        equal["problem_version"] = wanted.version
        if wanted.hardware:
            equal["hardware"] = full_name(wanted.hardware, hardware_seen(db))
        yield from (S[name] == value for name, value in equal.items() if value is not None)
        if wanted.tag:
            yield self.sees_details
        if wanted.version:
            yield S.problem.is_not(None) | self.sees_details
        if wanted.batch:
            items = select(batch_items.c.submission).join(batches, batches.c.number == batch_items.c.batch)
            yield S.number.in_(items.where(batches.c.id == wanted.batch))
        if wanted.since:
            yield S.created_at >= wanted.since
        if wanted.until:
            yield S.created_at < wanted.until
        if wanted.stale:
            yield S.verdict.is_not(None) & S.evaluator.is_distinct_from(EVALUATOR_VERSION)
        if wanted.outdated:
            current = [f"{name}@{version}" for name, version in self.versions.items()]
            is_served = (S.problem + "").in_(self.versions)  # Not by its index, or each page would sort all.
            yield is_served & (S.problem + "@" + S.problem_version).not_in(current)


def hardware_seen(db: Connection) -> Iterator[str]:
    """One step in the index for each name, where DISTINCT would read all of it."""
    name: str | None = ""
    while name := db.scalar(select(func.min(S.hardware)).where(S.hardware > name)):
        yield name
