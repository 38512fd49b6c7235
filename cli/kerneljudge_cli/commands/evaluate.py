"""`eval` and `submit`: one kernel, judged here or by a service."""

import contextlib
import json
import secrets
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Client, KernelJudgeError, Result, Submission
from kerneljudge._shared.files import read_source, write_whole
from kerneljudge._shared.hardware import find_hardware
from kerneljudge_cli import options
from kerneljudge_cli.connection import why_no_worker
from kerneljudge_cli.display import notes, out, print_json, print_result, progress
from kerneljudge_cli.request_args import (
    check_is_no_input,
    is_file,
    make_request,
    problem_fields,
    read_submission,
)
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_problems.formats import frontier_cs
from kerneljudge_problems.formats.gpumode_header import InvalidHeader, read_header
from kerneljudge_problems.parser import declares_problem, read_problem


class Mode(StrEnum):
    SCORE = "score"
    VERIFY = "verify"


class Checks(StrEnum):
    STRICT = "strict"
    KERNELBENCH = "kernelbench"


_Problem = Annotated[str, typer.Argument(help="A problem's name, or a KernelBench file.")]
_File = Annotated[
    str, typer.Argument(help="The submission's file, or a bundled one such as example:triton_right.")
]
_Mode = Annotated[Mode, typer.Option(help="verify checks the outputs and takes no time.")]
_Checks = Annotated[Checks, typer.Option(help="kernelbench uses that benchmark's looser rule.")]
_Timeout = Annotated[float | None, typer.Option(help="Seconds of running; compiling has its own limit.")]
_OwnKernel = Annotated[
    bool, typer.Option("--require-own-kernel/--no-require-own-kernel", help="Off, plain PyTorch is accepted.")
]
_OwnShare = Annotated[
    float | None, typer.Option(help="The least share of the time, 0 to 1, for own kernels.")
]
_Baseline = Annotated[
    str | None, typer.Option(help="Score against eager, tf32 or compile, unranked.", metavar="NAME")
]
_Report = Annotated[
    list[str] | None,
    typer.Option("--also", help="Also time eager, tf32, compile or cpu. May be repeated.", metavar="NAME"),
]
_AllowTf32 = Annotated[bool, typer.Option("--allow-tf32", help="Judge fp32 outputs as loosely as fp16.")]
_ResultJson = Annotated[
    Path | None, typer.Option(help="Write Frontier-CS's result.json there, and end with its line of scores.")
]


def evaluate(
    problem: _Problem,
    file: _File,
    mode: _Mode = Mode.SCORE,
    checks: _Checks = Checks.STRICT,
    timeout: _Timeout = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
    require_own_kernel: _OwnKernel = True,
    min_own_share: _OwnShare = None,
    baseline: _Baseline = None,
    report: _Report = None,
    allow_tf32: _AllowTf32 = False,
    precision: options.Precision = None,
    result_json: _ResultJson = None,
) -> None:
    """Judge one kernel here, with no server. Exits with 0 if it is accepted, and 1 if not."""
    settings = options.load_settings(device=device and device.value, problems_dir=problems)
    text = read_source(Path(problem)) if is_file(problem) else None
    if text is None:
        named, problem_source = {"problem": problem}, Catalogue.of(settings).get(problem).source
    elif declares_problem(text):
        named, problem_source = {"problem": Path(problem).stem}, read_problem(text, problem).source
    else:
        named, problem_source = {"reference": text}, None
    own = {"require_own_kernel": require_own_kernel, "min_own_share": min_own_share}
    rules = {"mode": mode.value, "checks": checks.value, "allow_tf32": allow_tf32, "timeout_s": timeout}
    rules["precision"] = precision and precision.value
    check_is_no_input(result_json, problem, file)
    source = read_submission(problem, file)
    request = make_request(source=source, **named, **own, **rules, baseline=baseline, baselines=report)

    options.require_worker()
    from kerneljudge_worker.device.nvml import choose_devices
    from kerneljudge_worker.evaluation.judge import Judge, Task

    with (
        progress("starting the sandbox") as show,
        Judge(settings, choose_devices(settings.device)[0]) as judge,
    ):
        result = judge.evaluate_with_retries(
            Task(request, problem_source, secrets.token_hex(32)), show
        ).result
    (print_json if as_json else print_result)(result)
    _finish(result, result_json, quietly=as_json)


def submit(
    problem: _Problem,
    file: _File,
    submitter: Annotated[str | None, typer.Option(help="The name on the leaderboard.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    hardware: options.Hardware = None,
    mode: _Mode = Mode.SCORE,
    checks: _Checks = Checks.STRICT,
    timeout: _Timeout = None,
    wait: Annotated[
        bool, typer.Option(help="Wait for the verdict; Ctrl-C then cancels the submission.")
    ] = True,
    url: options.Url = None,
    as_json: options.AsJson = False,
    require_own_kernel: _OwnKernel = True,
    min_own_share: _OwnShare = None,
    fresh: Annotated[
        bool, typer.Option(help="Evaluate it even if an equal submission has a result.")
    ] = False,
    compete: Annotated[bool, typer.Option(help="Off, it stays off the leaderboard.")] = True,
    baseline: _Baseline = None,
    report: _Report = None,
    allow_tf32: _AllowTf32 = False,
    precision: options.Precision = None,
    result_json: _ResultJson = None,
) -> None:
    """Send one kernel to a service. Exits with 0 if it is accepted, and 1 if not."""
    named = problem_fields(problem)
    labels = {"submitter": submitter, "tags": tag, "fresh": fresh, "compete": compete}
    own = {"require_own_kernel": require_own_kernel, "min_own_share": min_own_share}
    rules = {"mode": mode.value, "checks": checks.value, "allow_tf32": allow_tf32, "timeout_s": timeout}
    rules["precision"] = precision and precision.value
    check_is_no_input(result_json, problem, file)
    source = read_submission(problem, file)
    request = make_request(
        source=source,
        **named,
        **labels,
        **own,
        **rules,
        hardware=hardware,
        baseline=baseline,
        baselines=report,
    )
    with options.client_of(url) as client:
        if hardware is None and (in_header := _hardware_in_header(client, source)):
            request = request.model_copy(update={"hardware": in_header})
        submission = client.submit(request)
        if wait:
            submission = follow(client, submission)
    if as_json:
        print_json(submission)
    elif submission.result is not None:
        print_result(submission.result)
    else:
        out.print(f"{submission.id} is {submission.status}")
    if wait:
        _finish(submission.result, result_json, quietly=as_json)


def follow(client: Client, submission: Submission) -> Submission:
    """Wait for the end, showing the status."""
    try:
        with progress(f"submitted as {submission.id}") as show:
            while not (submission := client.get(submission.id, wait_s=1)).status.is_final:
                alone = submission.status == "queued" and not client.health().hardware
                place = f", at place {submission.queue_position}" if submission.queue_position else ""
                show(f"queued; {why_no_worker(client)}" if alone else submission.status + place)
    except KeyboardInterrupt:
        with contextlib.suppress(KernelJudgeError):
            notes.print(f"{submission.id} is {client.cancel(submission.id).status}")
        raise
    return submission


def _hardware_in_header(client: Client, source: str) -> str | None:
    """The first of a GPU MODE header's GPUs that a worker has. The judge explains a faulty header."""
    with contextlib.suppress(InvalidHeader):
        if gpus := read_header(source).gpus:
            present = client.health().hardware
            return next((gpu for gpu in gpus if find_hardware(gpu, present)), gpus[0])
    return None


def _finish(result: Result | None, result_json: Path | None, *, quietly: bool) -> None:
    if result is not None and result_json is not None:
        write_whole(result_json, json.dumps(frontier_cs.result_json(result), indent=2) + "\n")
        if not quietly:
            print(frontier_cs.score_line(result))
    raise typer.Exit(0 if result is not None and result.is_accepted else 1)
