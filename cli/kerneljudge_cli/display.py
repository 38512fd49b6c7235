"""Printing for people to read. Results go to standard output, and progress and notes to standard error."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kerneljudge.models.boards import Leaderboard, Overall
from kerneljudge.models.cases import CaseResult
from kerneljudge.models.results import Result
from kerneljudge.models.submissions import Submission
from kerneljudge_problems.statement import describe_case

# Markup is off because names and messages are untrusted.
out = Console(markup=False, highlight=False, emoji=False)
notes = Console(markup=False, highlight=False, emoji=False, stderr=True)

_COLUMN_GAP = 3
_MAX_SKIPPED_SHOWN = 10
_ID_COLUMNS = ("Submission", "Evaluation", "Re-score", "Key")  # Users copy ids, so these never wrap.


def print_json(model: BaseModel) -> None:
    print(json.dumps(model.model_dump(mode="json"), indent=2))  # ASCII, so that no locale garbles it.


@contextlib.contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the current step: as a spinner on a terminal, otherwise as a new line."""
    if notes.is_terminal:
        with notes.status(Text(first)) as status:
            yield lambda step: status.update(Text(step))
        return
    shown = [first]

    def show(step: str) -> None:
        if step != shown[-1]:
            shown.append(step)
            notes.print(f"{step} …")

    notes.print(f"{first} …")
    yield show


def table(*headings: str, numeric: range = range(0)) -> Table:
    """Returns an empty table in the commands' style. The columns in `numeric` are aligned to the right."""
    new_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, heading in enumerate(headings):
        new_table.add_column(heading, justify="right" if number in numeric else "left", overflow="fold")
        new_table.columns[-1].no_wrap = heading in _ID_COLUMNS
    return new_table


def printable(text: str) -> str:
    """Returns the text with the control characters, which a terminal would obey, replaced by spaces."""
    return re.sub(r"[^\S\n ]|[\x00-\x08\x0e-\x1f\x7f-\x9f]", " ", text)


def one_line(text: str, chars: int = 300) -> str:
    """Returns the text as one printable line of at most `chars` characters."""
    return printable(text).replace("\n", " ")[:chars]


def warn(text: str) -> None:
    notes.print(printable(text), style="yellow", soft_wrap=True)


def note_skipped(files: Sequence[Path], reason: str) -> None:
    """Tells the user which files were skipped, if any, and why."""
    if files:
        more = f" and {len(files) - _MAX_SKIPPED_SHOWN} more" if len(files) > _MAX_SKIPPED_SHOWN else ""
        names = ", ".join(one_line(str(file)) for file in files[:_MAX_SKIPPED_SHOWN])
        warn(f"Skipped, as {reason}: {names}{more}.")


def print_result(result: Result) -> None:
    """Prints a result's verdict, score and message, the times of its cases, and whatever else explains it."""
    colour = "green" if result.is_accepted else "red" if result.score == 0 else "yellow"
    score = "no score" if result.score is None else f"score {result.score:.4g}"
    where = f" on {result.environment.hardware}" if result.environment else ""
    if result.score is not None and (result.score_unbounded or 0) > result.score:
        score += f" (at its cap; {result.score_unbounded:.4g} without)"
    elif result.is_accepted and result.score == 0:
        score += " (right, but too slow for points)"
    out.print(Text.assemble((result.verdict, f"bold {colour}"), f"  {score}{where}"))
    out.print(printable(result.message), soft_wrap=True)
    if result.time_us is not None:
        _print_cases(result.cases)
    for line in result.describe_resources():
        out.print(one_line(line), soft_wrap=True)
    for note in result.notes:
        out.print(f"Note: {note}", soft_wrap=True)
    for heading, text in (
        ("Output", result.output),
        ("Diagnosis", result.diagnosis and result.diagnosis.text),
    ):
        if text:
            out.print(f"{heading}:", style="bold")
            out.print(printable(str(text)), soft_wrap=True)
    if remarks := list(_remarks(result)):
        out.print(" ".join(remarks), style="dim")


def print_why_unranked(submission: Submission) -> None:
    """Prints why the service keeps the submission off the leaderboards, if it does."""
    if submission.disqualified:
        out.print(f"It is disqualified: {submission.disqualified}", style="yellow", soft_wrap=True)
    elif submission.unranked:
        out.print(f"It is not ranked. {submission.unranked.describe()}", style="yellow", soft_wrap=True)


def print_leaderboard(board: Leaderboard) -> None:
    out.print(board.problem + (f" on {board.hardware}" if board.hardware else ""), style="bold")
    if board.outdated:
        out.print(f"Of version {board.problem_version}. The problem has been edited since.", style="yellow")
    if board.entries:
        rows = table("Rank", "Submitter", "Score", "Speed-up", "Time, µs", "Submission", numeric=range(2, 5))
        for entry in board.entries:
            time = f"{entry.time_us:,.1f}{'*' if entry.awaits_rescore else ''}"
            low, high = entry.speedup_interval or (0, 0)
            margin = f" ±{(high - low) / 2 / entry.speedup:.1%}" if high else ""
            figures = (f"{entry.score:.4g}", f"{entry.speedup:.3g}x{margin}", time)
            rows.add_row(str(entry.rank), entry.submitter, *figures, entry.submission_id)
        out.print(rows)
        if any(entry.awaits_rescore for entry in board.entries):
            out.print("* Awaits a re-score: an earlier evaluator took this time.")
    _print_board_footer(board)


def print_overall(board: Overall) -> None:
    out.print(
        f"{board.problems} problems" + (f" on {board.hardware}" if board.hardware else ""), style="bold"
    )
    if board.entries:
        rows = table(
            "Rank", "Submitter", "Points", "Problems", "First places", "Speed-up", numeric=range(2, 6)
        )
        for entry in board.entries:
            figures = (
                f"{entry.points:.2f}",
                str(entry.problems),
                str(entry.first_places),
                f"{entry.speedup:.3g}x",
            )
            rows.add_row(str(entry.rank), entry.submitter, *figures)
        out.print(rows)
    _print_board_footer(board)


def _print_cases(cases: list[CaseResult]) -> None:
    """Prints a table of the cases' times, under a line with the parameters that they all share.

    Columns are left out if they are empty, and the optional ones also if they do not fit the terminal.
    """
    shared = {
        name: value
        for name, value in cases[0].parameters.items()
        if all(case.parameters.get(name) == value for case in cases)
    }
    varied = [
        {name: value for name, value in case.parameters.items() if name not in shared} for case in cases
    ]
    columns = {
        "Case": [describe_case(parameters) for parameters in varied],
        "Time, µs": [f"{case.time_us:,.1f}" for case in cases],
        "Forward": [f"{case.passes.forward_us:,.1f}" if case.passes else "" for case in cases],
        "Backward": [f"{case.passes.backward_us:,.1f}" if case.passes else "" for case in cases],
        "Baseline, µs": [f"{case.baseline_us:,.1f}" for case in cases],
        "Speed-up": list(map(_format_speedups, cases)),
        "TFLOPS": [_format_rate(case.tflops) for case in cases],
        "GB/s": [_format_rate(case.gb_per_s) for case in cases],
        "Roofline": [f"{case.roofline_share:.0%}" if case.roofline_share else "" for case in cases],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    for optional in ("GB/s", "TFLOPS", "Roofline"):
        widths = (
            max(map(len, [heading, *"\n".join(cells).split("\n")])) for heading, cells in columns.items()
        )
        if sum(width + _COLUMN_GAP for width in widths) - _COLUMN_GAP > out.width:
            columns.pop(optional, None)
    rows = table(*columns, numeric=range("Case" in columns, len(columns)))
    for column in rows.columns:
        column.no_wrap = column.header != "Case"
    for row in zip(*columns.values(), strict=True):
        rows.add_row(*row)
    if shared:
        out.print(f"With {describe_case(shared)}:")
    out.print(rows)


def _format_rate(rate: float | None) -> str:
    return "" if not rate else "<0.01" if rate < 0.01 else f"{rate:.3g}" if rate < 100 else f"{rate:,.0f}"


def _print_board_footer(board: Leaderboard | Overall) -> None:
    """Prints what a board's table does not show: further entries, and the boards of other hardware."""
    if board.total > len(board.entries):
        out.print(f"{len(board.entries)} of {board.total} entries. --offset and --limit show others.")
    elif not board.entries:
        out.print("Nothing is ranked yet.")
    if others := [name for name in board.available_hardware if name != board.hardware]:
        out.print(f"Other boards, with --hardware: {', '.join(others)}")


def _remarks(result: Result) -> Iterator[str]:
    """Yields the remarks that follow a result: whether it was cached, where the time went, slow builds."""
    if result.cached:
        yield "This is the cached result of an identical submission. Use `--fresh` to evaluate it again."
    elif result.phases:
        spent = (f"{name[:-2]} {spent_s:.2f} s" for name, spent_s in result.phases if spent_s >= 0.005)
        yield f"Took: {', '.join(spent) or 'no time'}."
    for extension in result.extensions:
        if extension.reason and not extension.cached:
            yield f"{extension.name} was built slowly, with torch's real headers, for {extension.reason!r}."


def _format_speedups(case: CaseResult) -> str:
    """Returns a table cell with a case's speed-up, and a line for each further baseline."""
    others = list((case.speedups or {}).items())[1:]
    return "\n".join([f"{case.speedup:.3g}x", *(f"{name}: {speedup:.3g}x" for name, speedup in others)])
