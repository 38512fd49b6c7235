"""Following a batch on a service, and `batches`, for one that was sent earlier."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Batch, BatchItem, BatchStatus, KernelJudgeError
from kerneljudge._client.progress import progress_bar
from kerneljudge._shared.files import move_aside, writing_whole
from kerneljudge_cli import options
from kerneljudge_cli.commands.batch.items import Item
from kerneljudge_cli.connection import Connection
from kerneljudge_cli.display import notes, one_line, out, print_json, table

app = typer.Typer(help="Show, cancel or resume a batch that was sent earlier.", no_args_is_help=True)

_Id = Annotated[str, typer.Argument(metavar="ID")]
_POLL_S = 1
_SHOWN_ERRORS = 20


@app.command()
def show(batch_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Show its progress and summary."""
    with options.client_of(url) as client:
        _print(client.batch(batch_id, limit=0), as_json=as_json)


@app.command()
def results(batch_id: _Id, url: options.Url = None) -> None:
    """Print each item as a line of JSON when it finishes, until the batch ends."""
    with options.client_of(url) as client:
        for item in client.batch_results(batch_id):
            print(json.dumps(item.model_dump(mode="json")), flush=True)


@app.command()
def cancel(batch_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Cancel its items that are not done."""
    with options.client_of(url, as_maintainer=True) as client:
        _print(client.cancel_batch(batch_id), as_json=as_json)


@app.command()
def resume(batch_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Submit again its items that were cancelled or got no verdict."""
    with options.client_of(url, as_maintainer=True) as client:
        _print(client.resume_batch(batch_id), as_json=as_json)


def finish(
    service: Connection, batch: Batch, items: Sequence[Item], file: Path | None, *, as_json: bool
) -> None:
    """Waits for it and writes the file, unless there is none."""
    notes.print(f"The batch is {batch.id}.")
    if file is not None:
        with _cancelled_if_interrupted(service, batch):
            _write_results(service, batch, items, file)
        batch = service.client.batch(batch.id, limit=0)
    _print(batch, as_json=as_json)
    raise typer.Exit(1 if batch.summary.rejected or count_unjudged(batch) else 0)


def count_unjudged(batch: Batch) -> int:
    """The items that resuming would submit again."""
    verdicts = batch.summary.verdicts.items()
    return batch.summary.cancelled + sum(
        count for verdict, count in verdicts if not verdict.judges_submission
    )


def _write_results(service: Connection, batch: Batch, items: Sequence[Item], file: Path) -> None:
    """A run in which nothing gets a verdict, as after a typo, does not replace an earlier run's results."""
    errors, has_verdict = [], False
    with writing_whole(file) as written:
        for found in _as_they_finish(service, batch):
            item = items[found.position]
            line = {"name": item.name, **found.model_dump(mode="json"), "error": item.fault or found.error}
            written.write(json.dumps(line).encode() + b"\n")
            errors += [f"{item.name}: {line['error']}"] if line["error"] else []
            has_verdict |= found.result is not None and found.result.verdict.judges_submission
        for error in errors[:_SHOWN_ERRORS]:
            notes.print(one_line(error), style="yellow", soft_wrap=True)
        if not has_verdict and file.is_file():
            notes.print(f"The earlier results are now in {move_aside(file)}.", soft_wrap=True)
    notes.print(f"Wrote {file}.", soft_wrap=True)


def _as_they_finish(service: Connection, batch: Batch) -> Iterator[BatchItem]:
    with progress_bar(batch.total, batch.finished) as advance:
        after = 0
        while True:
            page = service.client.batch(batch.id, after=after, limit=500, wait_s=_POLL_S)
            yield from page.results
            advance(page.finished)
            if page.status is not BatchStatus.RUNNING and not page.has_more:
                return
            after = page.cursor
            service.attend()


@contextlib.contextmanager
def _cancelled_if_interrupted(service: Connection, batch: Batch) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        with contextlib.suppress(KernelJudgeError):
            service.client.cancel_batch(batch.id)
            notes.print("The rest is cancelled. Run the same command again to resume.")
        raise


def _print(batch: Batch, *, as_json: bool) -> None:
    if as_json:
        return print_json(batch)
    summary, rows = batch.summary, table("Outcome", "Items", numeric=range(1, 2))
    out.print(f"{batch.id} is {batch.status}: {batch.finished} of {batch.total} are finished", style="bold")
    for name, count in [
        *summary.verdicts.items(),
        ("rejected", summary.rejected),
        ("cancelled", summary.cancelled),
    ]:
        if count:
            rows.add_row(str(name), str(count))
    if batch.finished:
        out.print(rows)
    if summary.mean_score is not None and summary.best_speedup:  # Without a time, only failures have a score.
        out.print(
            f"The mean score is {summary.mean_score:.4g}. The best speed-up is {summary.best_speedup:.3g}x."
        )
    return None
