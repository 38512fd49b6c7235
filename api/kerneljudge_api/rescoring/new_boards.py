"""The boards as they will be once a re-score is published or rolled back.

Computing them reads every result on them. So that is done in a read, and the write adds only what has come
since.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection

from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board, Standing, improvements
from kerneljudge_api.db.schema import evaluations, submissions
from kerneljudge_api.db.transactions import in_chunks, now

_OVERLAP = timedelta(seconds=5)  # For results that were being stored, and for other hosts' clocks.


@dataclass(frozen=True)
class NewBoards:
    """The entries of each board that a re-score affects, from one snapshot."""

    rescore: int
    is_published: bool
    entries: dict[Board, list[Standing]]
    computed_at: datetime
    rebuilds: int

    @classmethod
    def compute(cls, db: Connection, rescore: int, *, is_published: bool) -> "NewBoards":
        computed_at, rebuilds = now(), standings.count_rebuilds(db)
        entries = {
            board: standings.compute_entries(db, board, as_if={rescore: is_published})
            for board in standings.boards_of(db, evaluations.c.rescore == rescore)
        }
        return cls(rescore, is_published, entries, computed_at, rebuilds)

    def brought_up_to_date(self, db: Connection) -> dict[Board, list[Standing]]:
        """Returns the entries as of this later transaction."""
        if standings.count_rebuilds(db) != self.rebuilds or now() < self.computed_at:
            return self.compute(db, self.rescore, is_published=self.is_published).entries
        return {board: self._with_new_results(db, board) for board in self.entries}

    def _with_new_results(self, db: Connection, board: Board) -> list[Standing]:
        found = {standing.evaluation: standing for standing in self.entries[board]}
        for chunk in in_chunks(
            list(standings.submissions_judged_since(db, board, self.computed_at - _OVERLAP))
        ):
            new = standings.ranked_standings(
                db, board, submissions.c.number.in_(chunk), as_if={self.rescore: self.is_published}
            )
            found.update((standing.evaluation, standing) for standing in new)
        return improvements(sorted(found.values(), key=lambda standing: standing.finished_at))
