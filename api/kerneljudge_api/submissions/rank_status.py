"""Saying whether a submission is on its leaderboard, and why or why not."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Submission, SubmissionRequest
from kerneljudge_api.boards.ranking import Board
from kerneljudge_api.boards.views import BoardViews
from kerneljudge_api.db.schema import problems, submissions
from kerneljudge_api.db.text_store import read_request
from kerneljudge_api.db.transactions import get_by_id

_OTHER_RULES = "It was not judged under the problem's own rules"


class RankStatus(NamedTuple):
    """A submission's standing, for its page."""

    heading: str
    reason: str
    board: Board | None = None
    """The board on which it competes, if any."""
    better: str | None = None
    """The id of the submission that is its submitter's entry there, if that is another."""


def describe(
    db: Connection, views: BoardViews, submission: Submission, *, in_detail: bool
) -> RankStatus | None:
    """Returns the status, or None if it is too early to tell. Only `in_detail` names the request's fields."""
    result = submission.result
    if submission.disqualified:
        return RankStatus("Disqualified", submission.disqualified)
    if submission.unranked:
        return RankStatus("Not ranked", submission.unranked.describe())
    if result is None:
        return None
    if result.ranked and submission.problem and result.problem_version and result.environment:
        board = Board(submission.problem, result.problem_version, result.environment.hardware)
        return _place_on(db, views, board, submission)
    request = read_request(db, get_by_id(db, submissions, submission.id).number)
    return RankStatus("Not ranked", _why_unranked(request, result, in_detail=in_detail))


def _place_on(db: Connection, views: BoardViews, board: Board, submission: Submission) -> RankStatus:
    ranking = views.ranking(db, board)
    entry = next((one for one in ranking if one.standing.submitter == submission.submitter), None)
    current = db.scalar(select(problems.c.version).where(problems.c.name == board.problem))
    note = "" if current in (None, board.problem_version) else " The problem now has another version."
    if entry is None or entry.standing.submission_id != submission.id:
        reason = "A board has one entry for each submitter, and this does not beat theirs by more than noise."
        return RankStatus("Not on the board", reason + note, board, entry and entry.standing.submission_id)
    reason = f"It is its submitter's best on {board.hardware}.{note}"
    return RankStatus(f"Rank {entry.rank} of {len(ranking)}", reason, board)


def _why_unranked(request: SubmissionRequest, result: Result, *, in_detail: bool) -> str:
    if not result.is_accepted:
        return "Only accepted submissions are ranked."
    if request.problem is None:
        return "It came with a reference of its own, and only named problems have boards."
    if result.time_us is None:
        return "It was checked, but not timed."
    if result.degenerate:
        return "A constant is the answer to this problem, so it cannot tell a right kernel from a wrong one."
    if not request.compete:
        return "Its submitter asked to keep it off the board."
    if options := _changed_rules(request):
        return f"{_OTHER_RULES}. Its request set: {', '.join(options)}." if in_detail else f"{_OTHER_RULES}."
    return "It would have led the board, but could not be measured a second time. Send it again."


def _changed_rules(request: SubmissionRequest) -> list[str]:
    """Returns the fields that are not at their defaults, among those that can make a result unranked."""
    rules = "checks backward precision require_own_kernel min_own_share allow_tf32 baseline sweep cases"
    return list(request.model_dump(include=set(rules.split()), exclude_defaults=True))
