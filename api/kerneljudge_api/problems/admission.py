"""Deciding, as a submission arrives, which version of its problem judges it and whether it can be ranked."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from kerneljudge.models.problems import ProblemState
from kerneljudge.models.submissions import SubmissionRequest, Unranked
from kerneljudge_api.db.transactions import AnyRow
from kerneljudge_api.problems import lookup
from kerneljudge_problems.catalogue import UnknownProblem, check_request


class Arrival(NamedTuple):
    """When a request had wholly arrived, and who sent it."""

    at: datetime
    """Deadlines go by this, so that waiting for the database makes nobody late."""
    is_maintainer: bool


class Terms(NamedTuple):
    """How a submission is to be judged. Later changes to its problem do not alter them."""

    sent_at: datetime
    version: str | None = None
    """None if the request has its own reference."""
    unranked: Unranked | None = None


class Admission:
    """Gives requests their terms, within one transaction.

    Only the first `max_suggestions` unknown names get a suggestion, since each takes milliseconds.
    """

    def __init__(self, db: Connection, max_suggestions: int = 0) -> None:
        self._db = db
        self._max_suggestions = max_suggestions
        self._rows: dict[str, AnyRow | None] = {}
        self._errors: dict[str, str] = {}

    @property
    def unknown_names(self) -> int:
        return len(self._errors)

    def terms_for(self, request: SubmissionRequest, arrival: Arrival) -> Terms:
        """Returns the request's terms, or raises if its problem does not allow it."""
        if request.problem is None:
            return Terms(arrival.at)
        row = self._available_problem(request.problem, arrival)
        version = request.problem_version or lookup.default_version(row)
        unranked = self._why_unranked(row, version, arrival)
        if request.sweep or request.cases or request.backward or request.destination_passing:
            check_request(request, lookup.parsed(self._db, row.name, version))
        return Terms(arrival.at, version, unranked)

    def _available_problem(self, name: str, arrival: Arrival) -> AnyRow:
        if name not in self._rows:
            self._rows[name] = lookup.find(self._db, name)
        row, is_maintainer = self._rows[name], arrival.is_maintainer
        if row is not None and lookup.is_available(row, arrival.at, is_maintainer=is_maintainer):
            return row
        if name not in self._errors:
            suggests = len(self._errors) < self._max_suggestions
            similar = lookup.similar_names(self._db, name, is_maintainer=is_maintainer) if suggests else []
            self._errors[name] = str(lookup.unavailable(name, row, similar))
        raise UnknownProblem(self._errors[name])

    def _why_unranked(self, row: AnyRow, version: str, arrival: Arrival) -> Unranked | None:
        if version != lookup.default_version(row):
            lookup.get_version(self._db, row, version, is_maintainer=arrival.is_maintainer)  # May raise.
            is_trial = not lookup.has_version(self._db, row, version, is_maintainer=False)
            if not is_trial and lookup.is_public(row, arrival.at):
                return Unranked.OTHER_VERSION
            return Unranked.TRIAL
        by_state = {ProblemState.OPEN: None, ProblemState.CLOSED: Unranked.LATE}
        return by_state.get(lookup.state_of(row, arrival.at), Unranked.TRIAL)
