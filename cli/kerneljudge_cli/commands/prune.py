"""The `prune` command."""

from typing import Annotated

import typer

from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.pruning import PruneReport
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, out, print_json


def prune(
    older_than_days: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Only submissions sent longer ago than this.")
    ] = None,
    tag: Annotated[str | None, typer.Option(help="Only submissions with this tag.")] = None,
    team: Annotated[str | None, typer.Option(help="Only submissions of this team.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count, and delete nothing.")] = False,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Delete finished submissions for good, but none that a board, a ruling or a rollback needs."""
    if older_than_days is None and tag is None and team is None:
        raise KernelJudgeError("Say what to delete, with --older-than-days, --tag or --team.")
    fields = {"older_than_days": older_than_days, "tag": tag, "team": team, "dry_run": dry_run}
    with options.make_client(url, as_maintainer=True) as client, notes.status("") as status:
        report = client.prune_step(**fields)
        while report.next is not None:
            status.update(_describe(report, dry_run=dry_run))
            report = report.followed_by(client.prune_step(**fields, cursor=report.next))
    return print_json(report) if as_json else out.print(_describe(report, dry_run=dry_run))


def _describe(report: PruneReport, *, dry_run: bool) -> str:
    deleted, kept = ("Would delete", "keep") if dry_run else ("Deleted", "kept")
    submissions = f"{report.deleted:,} submission{'' if report.deleted == 1 else 's'}"
    return f"{deleted} {submissions}, and {kept} {report.kept:,} that match but are still needed."
