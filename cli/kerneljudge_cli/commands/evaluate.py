"""`eval` and `submit`: judging one kernel, on this machine or on a service."""

import contextlib
import json
import secrets
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import Client, KernelJudgeError, Result, Submission
from kerneljudge._shared.files import read_source, write_atomically
from kerneljudge._shared.hardware import find_hardware
from kerneljudge_cli import options
from kerneljudge_cli.connection import why_no_worker
from kerneljudge_cli.display import notes, out, print_json, print_result, progress
from kerneljudge_cli.request_args import (
    check_not_an_input,
    is_file,
    make_request,
    problem_fields,
    read_submission,
)
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_problems.formats import frontier_cs
from kerneljudge_problems.formats.gpumode_header import InvalidHeader, read_header
from kerneljudge_problems.parser import declares_problem, read_problem


class ChecksChoice(StrEnum):
    """The values of `--checks`."""

    STRICT = "strict"
    KERNELBENCH = "kernelbench"


_Problem = Annotated[str, typer.Argument(help="A problem's name, or the path of a problem's file.")]
_File = Annotated[
    str,
    typer.Argument(
        help="A Python, CUDA or C++ file, a folder, or a bundled example such as example:triton_right."
    ),
]
_EntryPoint = Annotated[
    str | None,
    typer.Option(
        help="The file and the function to judge, such as kernel.cu::forward.", metavar="FILE::NAME"
    ),
]
_Mode = Annotated[options.ModeChoice, typer.Option(help=options.MODE_HELP)]
_Checks = Annotated[
    ChecksChoice,
    typer.Option(help="strict applies all checks. kernelbench applies only that benchmark's looser rule."),
]
_Timeout = Annotated[
    float | None, typer.Option(help="The limit on running time, in seconds. Compiling has its own limit.")
]
_OwnKernel = Annotated[
    bool,
    typer.Option(
        "--require-own-kernel/--no-require-own-kernel",
        help="Refuse a submission that runs no kernel of its own. Turn it off to accept plain PyTorch.",
    ),
]
_OwnShare = Annotated[
    float | None,
    typer.Option(help="The least share of the time, 0 to 1, that the submission's own kernels must take."),
]
_Baseline = Annotated[
    str | None,
    typer.Option(
        help="Score against this baseline: eager, tf32 or compile. The result is not ranked.", metavar="NAME"
    ),
]
_ExtraBaselines = Annotated[
    list[str] | None,
    typer.Option(
        "--also",
        help="Also time this baseline: eager, tf32, compile or cpu. May be repeated.",
        metavar="NAME",
    ),
]
_AllowTf32 = Annotated[
    bool, typer.Option("--allow-tf32", help="Give fp32 outputs the looser tolerance of fp16.")
]
_ResultJson = Annotated[
    Path | None,
    typer.Option(help="Write Frontier-CS's result.json to this file, and print its score line last."),
]


def evaluate(
    problem: _Problem,
    file: _File,
    mode: _Mode = options.ModeChoice.SCORE,
    checks: _Checks = ChecksChoice.STRICT,
    timeout: _Timeout = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
    require_own_kernel: _OwnKernel = True,
    min_own_share: _OwnShare = None,
    baseline: _Baseline = None,
    extra_baselines: _ExtraBaselines = None,
    allow_tf32: _AllowTf32 = False,
    precision: options.Precision = None,
    result_json: _ResultJson = None,
    entry_point: _EntryPoint = None,
) -> None:
    """Judge one kernel on this machine, with no server. Exits with 0 if it is accepted, and 1 if not."""
    settings = options.load_settings(device=device and device.value, problems_dir=problems)
    text = read_source(Path(problem)) if is_file(problem) else None
    if text is None:
        problem_field, problem_source = {"problem": problem}, Catalogue.of(settings).get(problem).source
    elif declares_problem(text):
        problem_field, problem_source = {"problem": Path(problem).stem}, read_problem(text, problem).source
    else:
        problem_field, problem_source = {"reference": text}, None
    kernel_rules = {"require_own_kernel": require_own_kernel, "min_own_share": min_own_share}
    rules = {"mode": mode.value, "checks": checks.value, "allow_tf32": allow_tf32, "timeout_s": timeout}
    rules["precision"] = precision and precision.value
    check_not_an_input(result_json, problem, file)
    code = read_submission(problem, file, entry_point)
    request = make_request(
        **code, **problem_field, **kernel_rules, **rules, baseline=baseline, baselines=extra_baselines
    )

    options.require_worker()
    from kerneljudge_worker.device.nvml import choose_devices
    from kerneljudge_worker.evaluation.judge import Judge
    from kerneljudge_worker.evaluation.task import Task

    with (
        progress("starting the sandbox") as show,
        Judge(settings, choose_devices(settings.device)[0]) as judge,
    ):
        result = judge.evaluate_with_retries(
            Task(request, problem_source, secrets.token_hex(32)), show
        ).result
    (print_json if as_json else print_result)(result)
    _exit_with_verdict(result, result_json, quietly=as_json)


def submit(
    problem: _Problem,
    file: _File,
    submitter: options.Submitter = None,
    tag: options.Tags = None,
    hardware: options.Hardware = None,
    mode: _Mode = options.ModeChoice.SCORE,
    checks: _Checks = ChecksChoice.STRICT,
    timeout: _Timeout = None,
    wait: Annotated[
        bool, typer.Option(help="Wait for the verdict. Ctrl-C while waiting cancels the submission.")
    ] = True,
    url: options.Url = None,
    as_json: options.AsJson = False,
    require_own_kernel: _OwnKernel = True,
    min_own_share: _OwnShare = None,
    fresh: Annotated[
        bool, typer.Option(help="Evaluate the kernel even if an identical submission has a cached result.")
    ] = False,
    compete: Annotated[bool, typer.Option(help="Let the result enter the leaderboard.")] = True,
    baseline: _Baseline = None,
    extra_baselines: _ExtraBaselines = None,
    allow_tf32: _AllowTf32 = False,
    precision: options.Precision = None,
    result_json: _ResultJson = None,
    entry_point: _EntryPoint = None,
) -> None:
    """Send one kernel to a service and show its verdict. Exits with 0 if it is accepted, and 1 if not."""
    problem_field = problem_fields(problem)
    labels = {"submitter": submitter, "tags": tag, "fresh": fresh, "compete": compete}
    kernel_rules = {"require_own_kernel": require_own_kernel, "min_own_share": min_own_share}
    rules = {"mode": mode.value, "checks": checks.value, "allow_tf32": allow_tf32, "timeout_s": timeout}
    rules["precision"] = precision and precision.value
    check_not_an_input(result_json, problem, file)
    code = read_submission(problem, file, entry_point)
    request = make_request(
        **code,
        **problem_field,
        **labels,
        **kernel_rules,
        **rules,
        hardware=hardware,
        baseline=baseline,
        baselines=extra_baselines,
    )
    with options.make_client(url) as client:
        if hardware is None and (in_header := _hardware_in_header(client, request.source or "")):
            request = request.model_copy(update={"hardware": in_header})
        submission = client.submit(request)
        if wait:
            submission = wait_with_progress(client, submission)
    if as_json:
        print_json(submission)
    elif submission.result is not None:
        print_result(submission.result)
    else:
        out.print(f"{submission.id} is {submission.status}")
    if wait:
        _exit_with_verdict(submission.result, result_json, quietly=as_json)


def wait_with_progress(client: Client, submission: Submission) -> Submission:
    """Waits until a submission is done or cancelled, showing its status. Ctrl-C cancels it."""
    try:
        with progress(f"submitted as {submission.id}") as show:
            while not (submission := client.get(submission.id, wait_s=1)).status.is_final:
                has_no_worker = submission.status == "queued" and not client.health().hardware
                position = f", at position {submission.queue_position}" if submission.queue_position else ""
                show(f"queued; {why_no_worker(client)}" if has_no_worker else submission.status + position)
    except KeyboardInterrupt:
        with contextlib.suppress(KernelJudgeError):
            notes.print(f"{submission.id} is {client.cancel(submission.id).status}")
        raise
    return submission


def _hardware_in_header(client: Client, source: str) -> str | None:
    """Returns the GPU that a GPU MODE header asks for: the first that a worker has, or else the first.

    An invalid header is ignored here, because the verdict will explain it.
    """
    with contextlib.suppress(InvalidHeader):
        if gpus := read_header(source).gpus:
            present = client.health().hardware
            return next((gpu for gpu in gpus if find_hardware(gpu, present)), gpus[0])
    return None


def _exit_with_verdict(result: Result | None, result_json: Path | None, *, quietly: bool) -> None:
    """Writes Frontier-CS's result file if it was asked for, and exits with the verdict's status."""
    if result is not None and result_json is not None:
        write_atomically(result_json, json.dumps(frontier_cs.result_json(result), indent=2) + "\n")
        if not quietly:
            print(frontier_cs.score_line(result))
    raise typer.Exit(0 if result is not None and result.is_accepted else 1)
