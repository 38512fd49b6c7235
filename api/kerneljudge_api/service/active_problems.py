"""The problems that are currently served. They are stored, so that all API processes use the same ones."""

from sqlalchemy import Connection, column, insert, select, table, update

from kerneljudge_api.boards import standings
from kerneljudge_api.db.engine import describe_newer_schema, known_schema_versions
from kerneljudge_api.db.schema import problem_texts, state
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.exceptions import Unavailable
from kerneljudge_problems.catalogue import Catalogue

_SCHEMA = select(table("alembic_version", column("version_num"))).scalar_subquery()
_REVISIONS = select(state.c.catalogue_revision, _SCHEMA)


class ActiveProblems:
    """This process's copy of the current catalogue. Its methods must be called inside a write transaction."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.versions = catalogue, catalogue.versions()
        self._revision: int | None = None

    def sync(self, db: Connection) -> None:
        """Loads the catalogue from the database if another process has changed it.

        Raises `Unavailable` if another process has migrated the database, since this one must then stop
        writing.
        """
        revision, schema = db.execute(_REVISIONS).one()
        if schema != known_schema_versions()[-1]:
            raise Unavailable(describe_newer_schema(schema))
        if revision == self._revision:
            return
        if (versions := db.execute(select(state.c.catalogue)).scalar_one()) != self.versions:
            texts = {row.version: row.source for row in db.execute(select(problem_texts))}
            self.catalogue = Catalogue.of_sources(
                {name: texts[version] for name, version in versions.items()}
            )
        self.versions, self._revision = versions, revision

    def activate(self, tx: Transaction, catalogue: Catalogue) -> None:
        """Stores the catalogue as the current one. `tx.versions` must already be its versions."""
        stored = set(tx.db.scalars(select(problem_texts.c.version)))
        new = {
            version: catalogue.get(name).source
            for name, version in tx.versions.items()
            if version not in stored
        }
        if new:
            tx.db.execute(
                insert(problem_texts), [{"version": version, "source": new[version]} for version in new]
            )
        standings.build_missing(tx)
        standings.show_current_versions(tx, tx.versions)
        revision = state.c.catalogue_revision + 1
        tx.db.execute(update(state).values(catalogue=dict(tx.versions), catalogue_revision=revision))
        # With no revision, the next write checks whether this one was committed.
        self.catalogue, self.versions, self._revision = catalogue, catalogue.versions(), None
