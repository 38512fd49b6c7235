"""The maintainers' commands: re-scoring, disqualifying and replaying.

They send KERNELJUDGE_MAINTAINER_TOKEN if it is set.
"""

from collections.abc import Callable
from typing import Annotated

import typer

from kerneljudge import ChangeKind, Client, KernelJudgeError, Rescore, RescoreStatus
from kerneljudge._client.progress import progress_bar
from kerneljudge.models.rescores import Outcome, RescoreList
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, one_line, out, print_json, print_result, progress, table, warn

rescores = typer.Typer(help="List, show, publish, roll back or cancel re-scores.", no_args_is_help=True)

_RescoreId = Annotated[str, typer.Argument(help="The re-score's id.", metavar="ID")]
_SubmissionId = Annotated[str, typer.Argument(help="The submission's id.", metavar="ID")]
_Reason = Annotated[str, typer.Option(help="Your reason. It is stored, and shown with the submission.")]
_BoardReason = Annotated[str | None, typer.Option(help="Your reason, which the leaderboards show.")]
_OnlyThis = Annotated[
    bool, typer.Option("--only-this", help="Leave out the problem's other submissions with the same code.")
]

_NEXT_STEPS = {
    RescoreStatus.REVIEW: "`kerneljudge rescores publish {}` publishes it; `cancel` rejects it.",
    RescoreStatus.DONE: "It is published. `kerneljudge rescores rollback {}` undoes it.",
}


def rescore(
    name: Annotated[str | None, typer.Argument(help="The same as --problem.", metavar="[PROBLEM]")] = None,
    problem: options.ProblemFilter = None,
    version: options.VersionFilter = None,
    hardware: options.Hardware = None,
    submitter: options.SubmitterFilter = None,
    verdict: options.VerdictFilter = None,
    tag: options.TagFilter = None,
    batch: options.BatchFilter = None,
    since: options.Since = None,
    until: options.Until = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Only results from another version of the evaluator.")
    ] = False,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Only results on an earlier version of their problem.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--everything", help="Re-score all submissions. Required if no filter is given.")
    ] = False,
    on_hardware: Annotated[
        str | None,
        typer.Option(help="The hardware to judge on. By default, where each submission was last judged."),
    ] = None,
    review: Annotated[
        bool, typer.Option("--review", help="Hold the new results back until you run `rescores publish`.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the submissions and estimate the time.")
    ] = False,
    reason: _BoardReason = None,
    wait: Annotated[
        bool, typer.Option(help="Wait for the report. Ctrl-C leaves the re-score running.")
    ] = True,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Judge stored submissions again, at the lowest priority, and report what changed."""
    submission_filters = {
        "problem": problem or name,
        "submitter": submitter,
        "verdict": verdict,
        "tag": tag,
        "batch": batch,
    }
    result_filters = {"version": version, "hardware": hardware, "stale": stale, "outdated": outdated}
    run_options = {"everything": everything, "on_hardware": on_hardware, "review": review, "dry_run": dry_run}
    with options.make_client(url, as_maintainer=True) as client:
        run = client.start_rescore(
            **submission_filters, **result_filters, since=since, until=until, reason=reason, **run_options
        )
        if wait and run.id is not None:
            notes.print(f"The re-score is {run.id}.")
            with progress_bar(run.total) as show:
                while (run := client.rescore(str(run.id), wait_s=1)).status is RescoreStatus.RUNNING:
                    show(run.finished)
                show(run.finished)
    _print_rescore(run, as_json=as_json)


@rescores.command("list")
def list_rescores(url: options.Url = None, as_json: options.AsJson = False) -> None:
    """List the latest 100 re-scores."""
    with options.make_client(url, as_maintainer=True) as client:
        listed = client.rescores()
    if as_json:
        return print_json(RescoreList(items=listed))
    rows = table("Re-score", "Started, UTC", "Status", "Judged", "Of")
    for run in listed:
        filters = ", ".join(f"{k}={v}" for k, v in run.request.model_dump(exclude_defaults=True).items())
        rows.add_row(
            run.id, f"{run.created_at:%Y-%m-%d %H:%M}", run.status, f"{run.finished}/{run.total}", filters
        )
    return out.print(rows if listed else "There are none.")


@rescores.command()
def show(
    rescore_id: _RescoreId,
    offset: options.Offset = 0,
    limit: Annotated[int, typer.Option(min=0, max=1000, help="The most changes to show.")] = 100,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a re-score's progress, and the results and ranks that it changes."""
    _request_and_print(
        url, lambda client: client.rescore(rescore_id, offset=offset, limit=limit), as_json=as_json
    )


@rescores.command()
def publish(rescore_id: _RescoreId, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Make the results of a re-score that awaits review the current ones."""
    _request_and_print(url, lambda client: client.publish_rescore(rescore_id), as_json=as_json)


@rescores.command()
def rollback(
    rescore_id: _RescoreId,
    reason: _BoardReason = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Restore the results and the problems' versions that a published re-score replaced."""
    _request_and_print(url, lambda client: client.roll_back_rescore(rescore_id, reason), as_json=as_json)


@rescores.command()
def cancel(rescore_id: _RescoreId, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Stop a re-score that is running, or reject one that awaits review. Its edits of problems are undone."""
    _request_and_print(url, lambda client: client.cancel_rescore(rescore_id), as_json=as_json)


def disqualify(
    submission_id: _SubmissionId,
    reason: _Reason,
    only_this: _OnlyThis = False,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Take a submission off the leaderboards, with the same code under any name."""
    with options.make_client(url, as_maintainer=True) as client:
        submission = client.disqualify(submission_id, reason, only_this=only_this)
    print_json(submission) if as_json else out.print(f"{submission.id} is disqualified.")


def reinstate(
    submission_id: _SubmissionId,
    reason: _Reason,
    only_this: _OnlyThis = False,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Put a disqualified submission back on the leaderboards, with the same code under any name."""
    with options.make_client(url, as_maintainer=True) as client:
        submission = client.reinstate(submission_id, reason, only_this=only_this)
    print_json(submission) if as_json else out.print(f"{submission.id} is reinstated.")


def replay(
    evaluation_id: Annotated[
        str,
        typer.Argument(
            help="An evaluation's id, or a submission's id for its first evaluation.", metavar="ID"
        ),
    ],
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Run an evaluation again with its stored seed. Exits with 0 if the verdict is the same, and 1 if not."""
    with options.make_client(url, as_maintainer=True) as client, progress("replaying"):
        replayed, before = client.replay(evaluation_id), client.evaluation(evaluation_id).result
        while not replayed.status.is_final:
            replayed = client.evaluation(replayed.id, wait_s=60)
    if replayed.result is None or before is None:
        raise KernelJudgeError("The replay was cancelled.")
    print_json(replayed) if as_json else print_result(replayed.result)
    notes.print(f"The stored verdict is {before.verdict}, and does not change.")
    raise typer.Exit(0 if replayed.result.verdict == before.verdict else 1)


def _request_and_print(url: str | None, action: Callable[[Client], Rescore], *, as_json: bool) -> None:
    """Makes one request as a maintainer, and prints the re-score that it returns."""
    with options.make_client(url, as_maintainer=True) as client:
        _print_rescore(action(client), as_json=as_json)


def _print_rescore(run: Rescore, *, as_json: bool) -> None:
    if as_json:
        return print_json(run)
    _print_edits(run)
    if run.id is None:
        estimate = "" if run.estimated_s is None else f", in about {_format_duration(run.estimated_s)}"
        return out.print(f"It would judge {run.total:,} submissions again{estimate}.")
    counts = ", ".join(f"{kind} {count}" for kind, count in run.counts.items()) or "none"
    out.print(f"{run.id} ({run.status}): {run.finished} of {run.total} are judged", style="bold")
    out.print(f"Changes: {counts}.")
    _print_changes(run)
    for name in run.boards_kept:
        out.print(f"{name} keeps its earlier board, since an entry got no new verdict.", style="yellow")
    if run.status in _NEXT_STEPS:
        out.print(_NEXT_STEPS[run.status].format(run.id), soft_wrap=True)
    return None


def _print_edits(run: Rescore) -> None:
    is_undone = run.status in (RescoreStatus.CANCELLED, RescoreStatus.ROLLED_BACK)
    for change in run.versions:
        step = f"from version {change.before} to {change.after}"
        out.print(
            f"The edit of {change.problem}, {step}, {'is undone' if is_undone else 'is part of it'}.",
            soft_wrap=True,
        )
    for fault in run.ignored_files:
        warn(f"A problem keeps its version. {fault}")


def _print_changes(run: Rescore) -> None:
    for change in run.changes:
        why = "" if change.kind is ChangeKind.SCORE else f" {one_line(change.reason)}"
        step = "stays, in place of" if change.kind is ChangeKind.KEPT else "->"
        outcomes = f"{_format_outcome(change.before)} {step} {_format_outcome(change.after)}"
        out.print(f"{change.submission_id} by {change.submitter}: {outcomes}.{why}", soft_wrap=True)
    if run.ranks:
        rows = table("Problem", "Hardware", "Submitter", "Rank before", "After", numeric=range(3, 5))
        for rank in run.ranks:
            rows.add_row(
                rank.problem, rank.hardware, rank.submitter, str(rank.before or "-"), str(rank.after or "-")
            )
        out.print(rows)
    changed = run.finished - run.counts.get(ChangeKind.SAME, 0)
    if changed > len(run.changes) or run.ranks_changed > len(run.ranks):
        out.print("`kerneljudge rescores show --offset` has the rest.")


def _format_outcome(outcome: Outcome) -> str:
    return f"{outcome.verdict} at {outcome.speedup:.3g}x" if outcome.speedup else outcome.verdict


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
