"""`batch`: judging many kernels from a folder, a JSON Lines or Parquet file, or another benchmark's files."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Batch, Client, KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_cli import options
from kerneljudge_cli.commands.batch import follow, solutions
from kerneljudge_cli.commands.batch.items import InputItem, read_items
from kerneljudge_cli.commands.batch.kernelbench import run
from kerneljudge_cli.commands.batch.kernelbench.run_folder import (
    find_samples,
    is_kernelbench_run,
    precision_of_run,
)
from kerneljudge_cli.connection import connect
from kerneljudge_cli.display import print_json
from kerneljudge_cli.request_args import problem_fields

_KERNELBENCH_TIMEOUT_S = 180.0

_Path = Annotated[
    Path,
    typer.Argument(
        help="A folder of kernels or model replies, a JSON Lines or Parquet file, a KernelBench run, or "
        "Solutions of SOL-ExecBench or flashinfer-bench."
    ),
]
_Out = Annotated[
    Path | None,
    typer.Option("--out", help="The folder for the results. By default, beside the input.", metavar="DIR"),
]
_Timeout = Annotated[
    float | None, typer.Option(min=1, max=3600, help="The limit on each kernel's running time, in seconds.")
]

_plain_batch_option = partial(typer.Option, rich_help_panel="Not for a KernelBench run")
_Problem = Annotated[
    str | None,
    _plain_batch_option(
        help="The problem's name or file. By default, each line or each subfolder names its own."
    ),
]
_Mode = Annotated[options.ModeChoice | None, _plain_batch_option(help=options.MODE_HELP)]
_EntryPoint = Annotated[
    str | None,
    _plain_batch_option(
        help="Send each folder that has this file as one submission, such as kernel.cu::forward.",
        metavar="FILE::NAME",
    ),
]
_Wait = Annotated[
    bool, _plain_batch_option(help="Wait for the results. Ctrl-C while waiting cancels the rest.")
]

_kernelbench_option = partial(typer.Option, rich_help_panel="For a KernelBench run")
_Level = Annotated[
    int | None, _kernelbench_option(help="The level to judge. Required if the run has several.")
]
_K = Annotated[
    list[int] | None, _kernelbench_option("--k", min=1, help="A k to report pass@k for. May be repeated.")
]
_Jobs = Annotated[
    int, typer.Option(min=1, max=96, help="The number of KernelBench samples or Solutions to judge at once.")
]


def batch(
    path: _Path,
    out_dir: _Out = None,
    fresh: Annotated[
        bool, typer.Option(help="Judge everything again, ignoring earlier and cached results.")
    ] = False,
    timeout: _Timeout = None,
    hardware: options.Hardware = None,
    submitter: options.Submitter = None,
    tag: options.Tags = None,
    precision: options.Precision = None,
    backward: options.Backward = False,
    cases: options.Cases = None,
    problem: _Problem = None,
    mode: _Mode = None,
    entry_point: _EntryPoint = None,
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

    Exits with 1 if an item was invalid, or got no verdict through no fault of its own.
    """
    settings = options.load_settings(url=url, device=device and device.value, problems_dir=problems)
    request_fields: dict[str, object] = {"hardware": hardware, "timeout_s": timeout, "fresh": fresh or None}
    request_fields |= {"submitter": submitter, "tags": tag, "precision": precision and precision.value}
    request_fields |= {"backward": backward or None, "cases": cases}
    if is_kernelbench_run(path) or level is not None or k:
        if problem or mode or entry_point or not wait:
            raise KernelJudgeError(
                "--problem, --mode, --entry-point and --no-wait do not go with a KernelBench run."
            )
        request_fields |= {"timeout_s": timeout or _KERNELBENCH_TIMEOUT_S, "compete": submitter is not None}
        samples, folder = find_samples(path, level), out_dir or path
        request_fields["precision"] = request_fields["precision"] or precision_of_run(path)
        summary = run.judge_run(settings, samples, folder, request_fields, jobs=jobs, ks=k or [])
        (print_json if as_json else run.print_summary)(summary)
        raise typer.Exit(1 if summary.without_verdict else 0)
    if not entry_point and (files := solutions.find_solutions(path)):
        if not wait:
            raise KernelJudgeError("--no-wait does not go with Solutions.")
        request_fields |= {"mode": mode, "problem": problem, "compete": submitter is not None}
        folder = out_dir or (path if path.is_dir() else path.parent)
        judged = solutions.judge_solutions(settings, files, folder, request_fields, jobs=jobs)
        (print_json if as_json else solutions.print_summary)(judged)
        raise typer.Exit(0 if all(one.is_final for one in judged.solutions) and not judged.invalid else 1)

    request_fields |= {
        "mode": mode,
        "entry_point": entry_point,
        **(problem_fields(problem) if problem else {}),
    }
    name = path.resolve().name.removesuffix(".jsonl").removesuffix(".parquet") + ".results.jsonl"
    _send_batch(
        settings,
        path,
        request_fields,
        (out_dir or path.resolve().parent) / name if wait else None,
        as_json=as_json,
    )


def _send_batch(
    settings: Settings, path: Path, request_fields: dict[str, object], file: Path | None, *, as_json: bool
) -> None:
    """Sends the items at `path` as a batch. With a `file`, waits and writes the results there."""
    if not options.has_service_url(settings):
        if file is None:
            raise KernelJudgeError("--no-wait needs a service that keeps running. Name one with --url.")
        request_fields = request_fields | {"compete": False}
    items = read_items(path, {name: value for name, value in request_fields.items() if value is not None})
    with connect(settings) as service:
        if request_fields.get("problem"):
            service.client.problem(str(request_fields["problem"]))  # Raises for a mistyped name.
        started = _start_or_resume(service.client, settings, items, fresh=bool(request_fields["fresh"]))
        follow.report_and_exit(service, started, items, file, as_json=as_json)


def _start_or_resume(client: Client, settings: Settings, items: list[InputItem], *, fresh: bool) -> Batch:
    """Starts the batch, or resumes it if this caller sent the same items for the same problem versions."""
    requests = [item.request for item in items]
    wanted = {str(request.get("problem")) for request in requests if isinstance(request, dict)}
    versions = [problem.version for problem in client.problems() if problem.name in wanted]
    token = settings.token and settings.token.get_secret_value()
    key = None if fresh else hashlib.sha256(json.dumps([requests, versions, token]).encode()).hexdigest()
    started = client.submit_batch(requests, idempotency_key=key)
    return client.resume_batch(started.id) if follow.count_unjudged(started) else started
