"""`batch`: many submissions from a folder or JSON Lines, or a KernelBench run."""

import hashlib
import json
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Batch, Client, KernelJudgeError
from kerneljudge.files import read_source
from kerneljudge.settings import Settings
from kerneljudge_cli import options
from kerneljudge_cli.arguments import is_file
from kerneljudge_cli.batch import following, kernelbench_run
from kerneljudge_cli.batch.items import Item, read_items
from kerneljudge_cli.batch.run_folder import find_samples, is_run
from kerneljudge_cli.connection import connect
from kerneljudge_cli.display import print_json
from kerneljudge_cli.judging import Mode

_OF_A_RUN, _OF_THE_REST = "For a KernelBench run", "For other folders, and JSON Lines"
_RUN_TIMEOUT_S = 180.0


def batch(
    path: Annotated[
        Path, typer.Argument(help="A folder of .py files, a JSON Lines file, or a KernelBench run.")
    ],
    out_dir: Annotated[
        Path | None,
        typer.Option("--out", help="For the results. By default beside the input.", metavar="DIR"),
    ] = None,
    fresh: Annotated[bool, typer.Option(help="Judge everything again.")] = False,
    timeout: Annotated[
        float | None, typer.Option(min=1, max=3600, help="Seconds of running, for each.")
    ] = None,
    hardware: options.Hardware = None,
    problem: Annotated[
        str | None,
        typer.Option(help="By default each file's subfolder names it.", rich_help_panel=_OF_THE_REST),
    ] = None,
    submitter: Annotated[str | None, typer.Option(rich_help_panel=_OF_THE_REST)] = None,
    tag: Annotated[
        list[str] | None, typer.Option(help="May be repeated.", rich_help_panel=_OF_THE_REST)
    ] = None,
    mode: Annotated[Mode | None, typer.Option(rich_help_panel=_OF_THE_REST)] = None,
    wait: Annotated[
        bool, typer.Option(help="Ctrl-C then cancels the rest.", rich_help_panel=_OF_THE_REST)
    ] = True,
    level: Annotated[
        int | None, typer.Option(help="Needed if it has several.", rich_help_panel=_OF_A_RUN)
    ] = None,
    k: Annotated[
        list[int] | None,
        typer.Option("--k", min=1, help="For pass@k. May be repeated.", rich_help_panel=_OF_A_RUN),
    ] = None,
    jobs: Annotated[
        int, typer.Option(min=1, max=96, help="Samples under way at once.", rich_help_panel=_OF_A_RUN)
    ] = 32,
    url: options.Url = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """Judge many kernels, here or on a service, and write their results. Run it again to resume.

    Exits with 1 if one was rejected, or got no verdict through a fault that is not its own.
    """
    settings = options.load_settings(url=url, device=device and device.value, problems_dir=problems)
    if is_run(path) or level is not None or k:
        if problem or mode or not wait:
            raise KernelJudgeError("--problem, --mode and --no-wait do not go with a KernelBench run.")
        terms: dict[str, object] = {
            "hardware": hardware,
            "timeout_s": timeout or _RUN_TIMEOUT_S,
            "fresh": fresh,
        }
        terms |= {"submitter": submitter, "tags": tag, "compete": submitter is not None}
        summary = kernelbench_run.judge_run(
            settings, find_samples(path, level), out_dir or path, terms, (jobs, k or [])
        )
        (print_json if as_json else kernelbench_run.print_summary)(summary)
        raise typer.Exit(1 if summary.without_verdict else 0)
    is_remote = options.names_a_service(settings)
    if not (wait or is_remote):
        raise KernelJudgeError(
            "--no-wait needs a service that stays: name one with --url or KERNELJUDGE_URL."
        )
    named = (
        {"reference": read_source(Path(problem))} if problem and is_file(problem) else {"problem": problem}
    )
    given: dict[str, object] = named | {
        "submitter": submitter,
        "tags": tag,
        "mode": mode,
        "hardware": hardware,
        "timeout_s": timeout,
    }
    given |= {"fresh": fresh or None, "compete": None if is_remote else False}
    items = read_items(path, {name: value for name, value in given.items() if value is not None})
    file = (out_dir or path.absolute().parent) / f"{path.resolve().name.removesuffix('.jsonl')}.results.jsonl"
    with connect(settings) as service:
        started = _start(service.client, settings, items, fresh=fresh)
        following.finish(service, started, items, file if wait else None, as_json=as_json)


def _start(client: Client, settings: Settings, items: list[Item], *, fresh: bool) -> Batch:
    """The same items for the same problems are the same batch, which goes on where it stopped."""
    requests = [item.request for item in items]
    wanted = {str(request.get("problem")) for request in requests if isinstance(request, dict)}
    versions = [problem.version for problem in client.problems() if problem.name in wanted]
    whose = settings.token and settings.token.get_secret_value()
    key = None if fresh else hashlib.sha256(json.dumps([requests, versions, whose]).encode()).hexdigest()
    started = client.submit_batch(requests, idempotency_key=key)
    return client.resume_batch(started.id) if following.count_unjudged(started) else started
