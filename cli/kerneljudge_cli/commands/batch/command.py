"""`batch`: many submissions from a folder or JSON Lines, or a KernelBench run."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Batch, Client, KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_cli import options
from kerneljudge_cli.commands.batch import follow
from kerneljudge_cli.commands.batch.items import Item, read_items
from kerneljudge_cli.commands.batch.kernelbench import run
from kerneljudge_cli.commands.batch.kernelbench.run_folder import find_samples, is_run, precision_of_run
from kerneljudge_cli.commands.evaluate import Mode
from kerneljudge_cli.connection import connect
from kerneljudge_cli.display import print_json
from kerneljudge_cli.request_args import problem_fields

_RUN_TIMEOUT_S = 180.0

_Path = Annotated[
    Path, typer.Argument(help="A folder of kernels or replies, JSON Lines, Parquet, or a KernelBench run.")
]
_Out = Annotated[Path | None, typer.Option("--out", help="By default beside the input.", metavar="DIR")]
_Timeout = Annotated[float | None, typer.Option(min=1, max=3600, help="Seconds of running, for each.")]

_of_the_rest = partial(typer.Option, rich_help_panel="Not for a KernelBench run")
_Problem = Annotated[str | None, _of_the_rest(help="By default each file's subfolder names it.")]
_Mode = Annotated[Mode | None, _of_the_rest(help="verify checks the outputs and takes no time.")]
_Wait = Annotated[bool, _of_the_rest(help="Wait for the results; Ctrl-C then cancels the rest.")]

_of_a_run = partial(typer.Option, rich_help_panel="For a KernelBench run")
_Level = Annotated[int | None, _of_a_run(help="Needed if it has several.")]
_K = Annotated[list[int] | None, _of_a_run("--k", min=1, help="For pass@k. May be repeated.")]
_Jobs = Annotated[int, _of_a_run(min=1, max=96, help="Samples under way at once.")]


def batch(
    path: _Path,
    out_dir: _Out = None,
    fresh: Annotated[bool, typer.Option(help="Judge everything again.")] = False,
    timeout: _Timeout = None,
    hardware: options.Hardware = None,
    submitter: Annotated[str | None, typer.Option(help="The name on the leaderboard.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    precision: options.Precision = None,
    problem: _Problem = None,
    mode: _Mode = None,
    wait: _Wait = True,
    level: _Level = None,
    k: _K = None,
    jobs: _Jobs = 32,
    url: options.Url = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """Judge many kernels, here or on a service, and write their results. Run it again to resume.

    Exits with 1 if one was rejected, or got no verdict through a fault that is not its own.
    """
    settings = options.load_settings(url=url, device=device and device.value, problems_dir=problems)
    terms: dict[str, object] = {"hardware": hardware, "timeout_s": timeout, "fresh": fresh or None}
    terms |= {"submitter": submitter, "tags": tag, "precision": precision and precision.value}
    if is_run(path) or level is not None or k:
        if problem or mode or not wait:
            raise KernelJudgeError("--problem, --mode and --no-wait do not go with a KernelBench run.")
        terms |= {"timeout_s": timeout or _RUN_TIMEOUT_S, "compete": submitter is not None}
        samples, folder = find_samples(path, level), out_dir or path
        terms["precision"] = terms["precision"] or precision_of_run(path)
        summary = run.judge_run(settings, samples, folder, terms, (jobs, k or []))
        (print_json if as_json else run.print_summary)(summary)
        raise typer.Exit(1 if summary.without_verdict else 0)
    terms |= {"mode": mode, **(problem_fields(problem) if problem else {})}
    name = path.resolve().name.removesuffix(".jsonl").removesuffix(".parquet") + ".results.jsonl"
    _send(settings, path, terms, (out_dir or path.resolve().parent) / name if wait else None, as_json=as_json)


def _send(
    settings: Settings, path: Path, terms: dict[str, object], file: Path | None, *, as_json: bool
) -> None:
    if not options.names_a_service(settings):
        if file is None:
            raise KernelJudgeError("--no-wait needs a service that stays. Name one with --url.")
        terms = terms | {"compete": False}
    items = read_items(path, {name: value for name, value in terms.items() if value is not None})
    with connect(settings) as service:
        if terms.get("problem"):
            service.client.problem(str(terms["problem"]))  # Raises for a mistyped name.
        started = _start(service.client, settings, items, fresh=bool(terms["fresh"]))
        follow.finish(service, started, items, file, as_json=as_json)


def _start(client: Client, settings: Settings, items: list[Item], *, fresh: bool) -> Batch:
    """The same items for the same problems are the same batch, which goes on where it stopped."""
    requests = [item.request for item in items]
    wanted = {str(request.get("problem")) for request in requests if isinstance(request, dict)}
    versions = [problem.version for problem in client.problems() if problem.name in wanted]
    whose = settings.token and settings.token.get_secret_value()
    key = None if fresh else hashlib.sha256(json.dumps([requests, versions, whose]).encode()).hexdigest()
    started = client.submit_batch(requests, idempotency_key=key)
    return client.resume_batch(started.id) if follow.count_unjudged(started) else started
