"""Following a batch to its end, and the `batches` commands for a batch that was sent earlier."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Batch, BatchItem, BatchStatus, KernelJudgeError
from kerneljudge._client.progress import progress_bar
from kerneljudge._shared.files import move_aside, open_atomically
from kerneljudge_cli import options
from kerneljudge_cli.commands.batch.items import InputItem
from kerneljudge_cli.connection import Connection
from kerneljudge_cli.display import notes, one_line, out, print_json, table, warn

app = typer.Typer(help="Show, cancel or resume a batch that was sent earlier.", no_args_is_help=True)

_Id = Annotated[str, typer.Argument(help="The batch's id.", metavar="ID")]
_POLL_S = 1
_MAX_ERRORS_SHOWN = 20


@app.command()
def show(batch_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Show a batch's progress and summary."""
    with options.make_client(url) as client:
        _print_batch(client.batch(batch_id, limit=0), as_json=as_json)


@app.command()
def results(batch_id: _Id, url: options.Url = None) -> None:
    """Print each item of a batch as a line of JSON when it finishes, until the batch ends."""
    with options.make_client(url) as client:
        for item in client.batch_results(batch_id):
            print(json.dumps(item.model_dump(mode="json")), flush=True)


@app.command()
def cancel(batch_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Cancel the items of a batch that are not done."""
    with options.make_client(url, as_maintainer=True) as client:
        _print_batch(client.cancel_batch(batch_id), as_json=as_json)


@app.command()
def resume(batch_id: _Id, url: options.Url = None, as_json: options.AsJson = False) -> None:
    """Submit again the items of a batch that were cancelled or got no verdict."""
    with options.make_client(url, as_maintainer=True) as client:
        _print_batch(client.resume_batch(batch_id), as_json=as_json)


def report_and_exit(
    service: Connection, batch: Batch, items: Sequence[InputItem], file: Path | None, *, as_json: bool
) -> None:
    """Prints the batch's summary and exits.

    With a `file`, first waits for the results and writes them there.
    """
    notes.print(f"The batch is {batch.id}.")
    if file is not None:
        with _cancelled_if_interrupted(service, batch):
            _write_results(service, batch, items, file)
        batch = service.client.batch(batch.id, limit=0)
    _print_batch(batch, as_json=as_json)
    raise typer.Exit(1 if batch.summary.rejected or count_unjudged(batch) else 0)


def count_unjudged(batch: Batch) -> int:
    """Returns the number of items that resuming the batch would submit again."""
    verdicts = batch.summary.verdicts.items()
    return batch.summary.cancelled + sum(
        count for verdict, count in verdicts if not verdict.judges_submission
    )


def _write_results(service: Connection, batch: Batch, items: Sequence[InputItem], file: Path) -> None:
    """Writes each item's result to `file` as it finishes.

    If no item gets a verdict, as after a typo, an earlier run's results are moved aside and not overwritten.
    """
    errors, has_verdict = [], False
    with open_atomically(file) as output:
        for outcome in _finished_items(service, batch):
            item = items[outcome.position]
            line = {
                "name": item.name,
                **outcome.model_dump(mode="json"),
                "error": item.error or outcome.error,
            }
            output.write(json.dumps(line).encode() + b"\n")
            errors += [f"{item.name}: {line['error']}"] if line["error"] else []
            has_verdict |= outcome.result is not None and outcome.result.verdict.judges_submission
        for error in errors[:_MAX_ERRORS_SHOWN]:
            warn(one_line(error))
        if not has_verdict and file.is_file():
            notes.print(f"The earlier results are now in {move_aside(file)}.", soft_wrap=True)
    notes.print(f"Wrote {file}.", soft_wrap=True)


def _finished_items(service: Connection, batch: Batch) -> Iterator[BatchItem]:
    with progress_bar(batch.total, batch.finished) as advance:
        after = 0
        while True:
            page = service.client.batch(batch.id, after=after, limit=500, wait_s=_POLL_S)
            yield from page.results
            advance(page.finished)
            if page.status is not BatchStatus.RUNNING and not page.has_more:
                return
            after = page.cursor
            service.check_workers()


@contextlib.contextmanager
def _cancelled_if_interrupted(service: Connection, batch: Batch) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        with contextlib.suppress(KernelJudgeError):
            service.client.cancel_batch(batch.id)
            notes.print("The rest is cancelled. Run the same command again to resume.")
        raise


def _print_batch(batch: Batch, *, as_json: bool) -> None:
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
