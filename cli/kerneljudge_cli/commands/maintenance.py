"""The maintainers' commands. They send KERNELJUDGE_MAINTAINER_TOKEN if that is set."""

from collections.abc import Callable
from typing import Annotated

import typer

from kerneljudge import ChangeKind, Client, KernelJudgeError, Rescore, RescoreStatus
from kerneljudge._client.progress import progress_bar
from kerneljudge.models.rescores import Outcome, RescoreList
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, one_line, out, print_json, print_result, progress, table

rescores = typer.Typer(help="List, show, publish, roll back or cancel re-scores.", no_args_is_help=True)

_Id = Annotated[str, typer.Argument(metavar="ID")]
_Reason = Annotated[str, typer.Option(help="Recorded, and shown with the submission.")]

_ADVICE = {
    RescoreStatus.REVIEW: "`kerneljudge rescores publish {}` puts it in force; `cancel` rejects it.",
    RescoreStatus.DONE: "It is published. `kerneljudge rescores rollback {}` undoes it.",
}


def rescore(
    name: Annotated[str | None, typer.Argument(help="The same as --problem.", metavar="[PROBLEM]")] = None,
    problem: options.OfProblem = None,
    version: options.OfVersion = None,
    hardware: options.Hardware = None,
    submitter: options.OfSubmitter = None,
    verdict: options.OfVerdict = None,
    tag: options.OfTag = None,
    batch: options.OfBatch = None,
    since: options.Since = None,
    until: options.Until = None,
    stale: Annotated[bool, typer.Option("--stale", help="Only of another version of the evaluator.")] = False,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Only of an earlier version of the problem.")
    ] = False,
    everything: Annotated[bool, typer.Option("--everything", help="Needed if there is no filter.")] = False,
    on_hardware: Annotated[str | None, typer.Option(help="By default where each was judged.")] = None,
    review: Annotated[bool, typer.Option("--review", help="Do not publish it by itself.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count, and estimate the time.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait for the report. Ctrl-C leaves it running.")] = True,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Judge stored submissions again, behind all other work, and report what changed."""
    labels = {
        "problem": problem or name,
        "submitter": submitter,
        "verdict": verdict,
        "tag": tag,
        "batch": batch,
    }
    judged = {"version": version, "hardware": hardware, "stale": stale, "outdated": outdated}
    how = {"everything": everything, "on_hardware": on_hardware, "review": review, "dry_run": dry_run}
    with options.client_of(url, as_maintainer=True) as client:
        found = client.start_rescore(**labels, **judged, since=since, until=until, **how)
        if wait and found.id is not None:
            notes.print(f"The re-score is {found.id}.")
            with progress_bar(found.total) as show:
                while (found := client.rescore(str(found.id), wait_s=1)).status is RescoreStatus.RUNNING:
                    show(found.finished)
                show(found.finished)
    _print(found, as_json=as_json)


@rescores.command("list")
def list_rescores(url: options.Url = None, as_json: options.AsJson = False) -> None:
    """The latest 100."""
    with options.client_of(url, as_maintainer=True) as client:
        found = client.rescores()
    if as_json:
        return print_json(RescoreList(items=found))
    rows = table("Re-score", "Started, UTC", "Status", "Judged", "Of")
    for one in found:
        asked = ", ".join(f"{k}={v}" for k, v in one.request.model_dump(exclude_defaults=True).items())
        rows.add_row(
            one.id, f"{one.created_at:%Y-%m-%d %H:%M}", one.status, f"{one.finished}/{one.total}", asked
        )
    return out.print(rows if found else "There are none.")


@rescores.command()
def show(
    rescore_id: _Id,
    offset: Annotated[int, typer.Option(min=0)] = 0,
    limit: Annotated[int, typer.Option(min=0, max=1000)] = 100,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Its progress, and what it changes."""
    _act(url, lambda client: client.rescore(rescore_id, offset=offset, limit=limit), as_json=as_json)


@rescores.command()
def publish(rescore_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Put one that awaits review in force."""
    _act(url, lambda client: client.publish_rescore(rescore_id), as_json=as_json)


@rescores.command()
def rollback(rescore_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Put the results that it replaced back in force."""
    _act(url, lambda client: client.roll_back_rescore(rescore_id), as_json=as_json)


@rescores.command()
def cancel(rescore_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Stop one that is running, or reject one that awaits review."""
    _act(url, lambda client: client.cancel_rescore(rescore_id), as_json=as_json)


def disqualify(
    submission_id: _Id, reason: _Reason, url: options.Url = None, as_json: options.AsJson = False
) -> None:
    """Take a submission off the leaderboards."""
    with options.client_of(url, as_maintainer=True) as client:
        submission = client.disqualify(submission_id, reason)
    print_json(submission) if as_json else out.print(f"{submission.id} is disqualified.")


def reinstate(
    submission_id: _Id, reason: _Reason, url: options.Url = None, as_json: options.AsJson = False
) -> None:
    """Undo a disqualification."""
    with options.client_of(url, as_maintainer=True) as client:
        submission = client.reinstate(submission_id, reason)
    print_json(submission) if as_json else out.print(f"{submission.id} is reinstated.")


def replay(
    evaluation_id: Annotated[str, typer.Argument(help="A submission's id means its first.", metavar="ID")],
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Run an evaluation again with its stored seed. Exits with 0 if the verdict is the same, and 1 if not."""
    with options.client_of(url, as_maintainer=True) as client, progress("replaying"):
        again, before = client.replay(evaluation_id), client.evaluation(evaluation_id).result
        while not again.status.is_final:
            again = client.evaluation(again.id, wait_s=60)
    if again.result is None or before is None:
        raise KernelJudgeError("The replay was cancelled.")
    print_json(again) if as_json else print_result(again.result)
    notes.print(f"The stored verdict is {before.verdict}, and stays so.")
    raise typer.Exit(0 if again.result.verdict == before.verdict else 1)


def _act(url: str | None, action: Callable[[Client], Rescore], *, as_json: bool) -> None:
    with options.client_of(url, as_maintainer=True) as client:
        _print(action(client), as_json=as_json)


def _print(found: Rescore, *, as_json: bool) -> None:
    if as_json:
        return print_json(found)
    if found.id is None:
        estimate = "" if found.estimated_s is None else f", in about {_duration(found.estimated_s)}"
        return out.print(f"It would judge {found.total:,} submissions again{estimate}.")
    counts = ", ".join(f"{kind} {count}" for kind, count in found.counts.items()) or "none"
    out.print(f"{found.id} ({found.status}): {found.finished} of {found.total} are judged", style="bold")
    out.print(f"Changes: {counts}.")
    _print_changes(found)
    for name in found.boards_kept:
        out.print(f"{name} keeps its earlier board, since an entry got no new verdict.", style="yellow")
    return (
        out.print(_ADVICE[found.status].format(found.id), soft_wrap=True) if found.status in _ADVICE else None
    )


def _print_changes(found: Rescore) -> None:
    for change in found.changes:
        why = "" if change.kind is ChangeKind.SCORE else f" {one_line(change.reason)}"
        step = "stays, in place of" if change.kind is ChangeKind.KEPT else "->"
        outcomes = f"{_outcome(change.before)} {step} {_outcome(change.after)}"
        out.print(f"{change.submission_id} by {change.submitter}: {outcomes}.{why}", soft_wrap=True)
    if found.ranks:
        rows = table("Problem", "Hardware", "Submitter", "Rank before", "After", numeric=range(3, 5))
        for rank in found.ranks:
            rows.add_row(
                rank.problem, rank.hardware, rank.submitter, str(rank.before or "-"), str(rank.after or "-")
            )
        out.print(rows)
    changed = found.finished - found.counts.get(ChangeKind.SAME, 0)
    if changed > len(found.changes) or found.ranks_changed > len(found.ranks):
        out.print("`kerneljudge rescores show --offset` has the rest.")


def _outcome(outcome: Outcome) -> str:
    return f"{outcome.verdict} at {outcome.speedup:.3g}x" if outcome.speedup else outcome.verdict


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )
