"""Leaderboards as CSV."""

from kerneljudge._shared.csv import Cell, as_csv
from kerneljudge.models.boards import Leaderboard, Overall, OverallEntry

_COLUMNS = "rank submitter score speedup speedup_low speedup_high time_us timing_verified confirmed".split()
_COLUMNS += "submission_id submitted_at problem problem_version hardware awaits_rescore".split()


def board_csv(board: Leaderboard | Overall) -> str:
    """Returns a leaderboard or the overall table as CSV, with a row for each entry."""
    if isinstance(board, Overall):
        rows = ([*entry.model_dump().values(), board.hardware] for entry in board.entries)
        return as_csv([*OverallEntry.model_fields, "hardware"], rows)
    board_fields, lines = board.model_dump(exclude={"entries"}), list[list[Cell]]()
    for entry in board.entries:
        low, high = entry.speedup_interval or (None, None)
        cells = {**board_fields, **entry.model_dump(mode="json"), "speedup_low": low, "speedup_high": high}
        lines.append([cells[name] for name in _COLUMNS])
    return as_csv(_COLUMNS, lines)
