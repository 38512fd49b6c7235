"""`leaderboard`, `submissions`, `export` and `queue`: reading what a service has stored."""

import contextlib
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Client, KernelJudgeError, Leaderboard, Overall, Submission, SubmissionHistory
from kerneljudge._shared.board_csv import board_csv
from kerneljudge._shared.files import open_atomically
from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.display import (
    notes,
    out,
    print_json,
    print_leaderboard,
    print_overall,
    print_result,
    print_why_unranked,
    table,
)

_MAX_ENTRIES = 10_000


class _SubmissionOutput(Model):
    """What `submissions ID --json` prints."""

    submission: Submission
    history: SubmissionHistory


def leaderboard(
    problem: Annotated[
        str | None, typer.Argument(help="A problem's name. Leave it out for the ranking across all problems.")
    ] = None,
    hardware: options.Hardware = None,
    version: options.VersionFilter = None,
    offset: options.Offset = 0,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=_MAX_ENTRIES, help="The most entries to show. By default 100, or 10,000 with --csv."
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the board as CSV.")] = False,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Show each submitter's best result for a problem, or the ranking across all problems."""
    limit = limit or (_MAX_ENTRIES if as_csv else 100)
    board: Leaderboard | Overall
    with options.make_client(url) as client:
        if problem is not None:
            board = client.leaderboard(problem, hardware, version=version, offset=offset, limit=limit)
        elif version is None:
            board = client.overall(hardware, offset=offset, limit=limit)
        else:
            raise KernelJudgeError("--version goes with a problem's name.")
    if as_csv:
        sys.stdout.buffer.write(board_csv(board).encode())
    elif as_json:
        print_json(board)
    elif isinstance(board, Overall):
        print_overall(board)
    else:
        print_leaderboard(board)


def submissions(
    submission_id: Annotated[
        str | None,
        typer.Argument(help="A submission's id, to show only that one with its history.", metavar="[ID]"),
    ] = None,
    problem: options.ProblemFilter = None,
    submitter: options.SubmitterFilter = None,
    verdict: options.VerdictFilter = None,
    tag: options.TagFilter = None,
    batch: options.BatchFilter = None,
    hardware: options.Hardware = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most submissions to list.")] = 50,
    cursor: Annotated[
        int | None, typer.Option(help="Continue a list from the cursor that its last page printed.")
    ] = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """List submissions, the newest first, or show one."""
    filters = {"problem": problem, "submitter": submitter, "verdict": verdict, "tag": tag, "batch": batch}
    with options.make_client(url, as_maintainer=True) as client:
        if submission_id is not None:
            return _show_submission(client, submission_id, as_json=as_json)
        page = client.submission_page(
            cursor=cursor, limit=limit, source=False, hardware=hardware, since=since, until=until, **filters
        )
        if not page.items and problem:
            _check_problem_exists(client, problem)
    if as_json:
        return print_json(page)
    rows = table("Submission", "Submitter", "Problem", "Verdict", "Score", numeric=range(4, 5))
    for item in page.items:
        score = "-" if item.result is None or item.result.score is None else f"{item.result.score:.4g}"
        rows.add_row(
            item.id,
            item.submitter,
            item.problem or "-",
            item.result.verdict if item.result else item.status,
            score,
        )
    out.print(rows if page.items else "There are none.")
    if page.next is not None:
        notes.print(f"There are more, with --cursor {page.next}.")
    return None


def export(
    problem: options.ProblemFilter = None,
    submitter: options.SubmitterFilter = None,
    verdict: options.VerdictFilter = None,
    tag: options.TagFilter = None,
    batch: options.BatchFilter = None,
    hardware: options.Hardware = None,
    since: options.Since = None,
    until: options.Until = None,
    file: Annotated[
        Path | None,
        typer.Option("--out", help="The file to write. By default, standard output.", metavar="FILE"),
    ] = None,
    url: options.Url = None,
) -> None:
    """Export submissions as JSON Lines, each with its result and its source."""
    filters = {"problem": problem, "submitter": submitter, "verdict": verdict, "tag": tag, "batch": batch}
    total = withheld = 0
    with (
        options.make_client(url, as_maintainer=True) as client,
        open_atomically(file) if file else contextlib.nullcontext(sys.stdout.buffer) as output,
    ):
        for item in client.submissions(source=True, hardware=hardware, since=since, until=until, **filters):
            output.write(item.as_line().encode())
            total, withheld = total + 1, withheld + (item.request is None)
        if not total and problem:
            _check_problem_exists(client, problem)
        if not total and file and file.is_file() and file.stat().st_size:
            raise KernelJudgeError(f"No submission matches, so {file} is left as it is.")
    notes.print(
        f"Exported {total}." + (f" This token may not see the source of {withheld}." if withheld else "")
    )


def queue(url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Show the workers, and how many evaluations are running and waiting."""
    with options.make_client(url) as client:
        state = client.queue()
    if as_json:
        return print_json(state)
    rows = table("Hardware", "Workers", "Slots", numeric=range(1, 3))
    for group in state.workers:
        rows.add_row(group.hardware, str(group.workers), str(group.slots))
    out.print(rows if state.workers else f"No worker is {'taking work' if state.fleet else 'connected'}.")
    for worker in state.fleet:
        if worker.state != "ready":
            out.print(f"{worker.name} ({worker.hardware}) is {worker.state}. {worker.detail}", soft_wrap=True)
    for lost in state.lost:
        out.print(
            f"{lost.name} ({lost.hardware}) stopped responding at {lost.seen_at:%H:%M} UTC.", soft_wrap=True
        )
    for cause, count in Counter(job.waits_for for job in state.next + state.held).items():
        out.print(f"Of the first jobs, {count} wait for {cause}.", soft_wrap=True)
    for team, count in sorted(state.teams.items()) if any(state.teams) else ():
        out.print(f"{team or 'Without a name'}: {count:,} waiting.")
    waiting = ", ".join(f"{name} {count}" for name, count in state.waiting.items())
    return out.print(f"Running: {len(state.running)}. Waiting: {waiting}.")


def _check_problem_exists(client: Client, problem: str) -> None:
    """Raises, with a suggestion, if neither the catalogue nor any submission has a problem of that name."""
    if not client.submission_page(problem=problem, limit=1).items:
        client.problem(problem)


def _show_submission(client: Client, submission_id: str, *, as_json: bool) -> None:
    submission, history = client.get(submission_id), client.history(submission_id)
    if as_json:
        return print_json(_SubmissionOutput(submission=submission, history=history))
    position = f", at position {submission.queue_position}" if submission.queue_position else ""
    out.print(f"{submission.id}, by {submission.submitter}, is {submission.status}{position}", style="bold")
    if submission.result is not None:
        print_result(submission.result)
    print_why_unranked(submission)
    rows = table("Evaluation", "Purpose", "Verdict", "Speed-up", "Counts", numeric=range(3, 4))
    for evaluation in history.evaluations:
        speedup = (
            f"{evaluation.result.speedup:.4g}x" if evaluation.result and evaluation.result.speedup else "-"
        )
        rows.add_row(
            evaluation.id,
            evaluation.purpose,
            evaluation.result.verdict if evaluation.result else evaluation.status,
            speedup,
            "yes" * evaluation.is_current,
        )
    out.print(rows)
    for ruling in history.rulings:
        out.print(f"{ruling.at:%Y-%m-%d %H:%M} UTC, {ruling.action}: {ruling.reason}", soft_wrap=True)
    return None
