"""The problems in force. The record has them, so that all API processes judge by the same ones."""

from sqlalchemy import Connection, column, insert, select, table, update

from kerneljudge_api.boards import standings
from kerneljudge_api.db.engine import newer, schemas
from kerneljudge_api.db.schema import problem_texts, state
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.exceptions import Unavailable
from kerneljudge_problems.catalogue import Catalogue

_SCHEMA = select(table("alembic_version", column("version_num"))).scalar_subquery()
_REVISIONS = select(state.c.catalogue_revision, _SCHEMA)


class Served:
    """For use in a write only."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.versions = catalogue, catalogue.versions()
        self._revision: int | None = None

    def follow(self, db: Connection) -> None:
        """Takes up what another process has put in force, and stops writing if that one has migrated."""
        revision, schema = db.execute(_REVISIONS).one()
        if schema != schemas()[-1]:
            raise Unavailable(newer(schema))
        if revision == self._revision:
            return
        if (versions := db.execute(select(state.c.catalogue)).scalar_one()) != self.versions:
            texts = {row.version: row.source for row in db.execute(select(problem_texts))}
            self.catalogue = Catalogue.of_sources(
                {name: texts[version] for name, version in versions.items()}
            )
        self.versions, self._revision = versions, revision

    def put_in_force(self, tx: Transaction, catalogue: Catalogue) -> None:
        """`tx` has its versions."""
        stored = set(tx.db.scalars(select(problem_texts.c.version)))
        new = {v: catalogue.get(name).source for name, v in tx.versions.items() if v not in stored}
        if new:
            tx.db.execute(insert(problem_texts), [{"version": v, "source": new[v]} for v in new])
        standings.build_missing(tx)
        standings.show_current(tx, tx.versions)
        revision = state.c.catalogue_revision + 1
        tx.db.execute(update(state).values(catalogue=dict(tx.versions), catalogue_revision=revision))
        # The next write finds out whether this one was committed.
        self.catalogue, self.versions, self._revision = catalogue, catalogue.versions(), None
