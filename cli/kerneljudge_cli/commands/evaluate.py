"""`eval` and `submit`: judging one kernel, on this machine or on a service."""

import contextlib
import json
import secrets
from pathlib import Path
from typing import Annotated, Any

import typer

from kerneljudge import Client, KernelJudgeError, Origin, Result, Submission, SubmissionRequest
from kerneljudge._shared.files import write_atomically
from kerneljudge._shared.hardware import find_hardware
from kerneljudge_cli import options
from kerneljudge_cli.commands import evaluate_options as shared
from kerneljudge_cli.connection import Connection, why_no_worker
from kerneljudge_cli.display import notes, out, print_json, print_result, print_why_unranked, progress
from kerneljudge_cli.request_args import (
    check_not_an_input,
    make_request,
    problem_fields,
    problem_text,
    read_submission,
)
from kerneljudge_cli.sanitizing import sanitizing_request, with_diagnosis_of
from kerneljudge_cli.workloads import judge_workloads, print_outcomes, write_traces
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_problems.formats import frontier_cs
from kerneljudge_problems.formats.gpumode_header import InvalidHeader, read_header
from kerneljudge_problems.formats.sol.solutions import read_solution
from kerneljudge_problems.formats.sol.traces import WorkloadOutcome
from kerneljudge_problems.parser import declares_problem, read_problem

_WORKLOADS_AT_ONCE = 16


def evaluate(
    problem: shared.Problem,
    file: shared.File,
    mode: shared.Mode = options.ModeChoice.SCORE,
    checks: shared.Checks = None,
    timeout: shared.Timeout = None,
    device: options.Device = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
    require_own_kernel: shared.OwnKernel = True,
    min_own_share: shared.OwnShare = None,
    baseline: shared.Baseline = None,
    extra_baselines: shared.ExtraBaselines = None,
    allow_tf32: shared.AllowTf32 = False,
    precision: options.Precision = None,
    result_json: shared.ResultJson = None,
    entry_point: shared.EntryPoint = None,
    backward: options.Backward = False,
    destination_passing: shared.DestinationPassing = False,
    cases: options.Cases = None,
    traces: shared.Traces = None,
    diagnose: shared.Diagnose = None,
) -> None:
    """Judge one kernel on this machine, with no server. Exits with 0 if it is accepted, and 1 if not."""
    settings = options.load_settings(device=device and device.value, problems_dir=problems)
    text = problem_text(problem)
    if text is None:
        problem_field, problem_source = {"problem": problem}, Catalogue.of(settings).get(problem).source
    elif declares_problem(text):
        problem_field, problem_source = (
            {"problem": Path(problem).resolve().stem},
            read_problem(text, problem).source,
        )
    else:
        problem_field, problem_source = {"reference": text}, None
    kernel_rules = {"require_own_kernel": require_own_kernel, "min_own_share": min_own_share}
    rules = {
        "mode": mode.value,
        "checks": _checks(checks, traces, mode),
        "allow_tf32": allow_tf32,
        "timeout_s": timeout,
        "precision": precision and precision.value,
        "backward": backward,
        "cases": cases,
        "diagnose": sorted({choice.value for choice in diagnose or []}),
    }
    code = _read_code(problem, file, entry_point, destination_passing, outputs=[result_json, traces])
    request = make_request(
        **code, **problem_field, **kernel_rules, **rules, baseline=baseline, baselines=extra_baselines
    )

    origin = _needed_for_traces(_origin_in(problem_source)) if traces else None
    options.require_worker()
    from kerneljudge_worker.device.admission import concurrency_of
    from kerneljudge_worker.device.nvml import choose_devices
    from kerneljudge_worker.evaluation.judge import Judge
    from kerneljudge_worker.evaluation.task import Task

    gpu = choose_devices(settings.device)[0]
    with progress("starting the sandbox") as show, Judge(settings, gpu) as judge:

        def run(one: SubmissionRequest) -> Result:
            return judge.evaluate_with_retries(Task(one, problem_source, secrets.token_hex(32)), show).result

        result, at_once = run(request), concurrency_of(settings, gpu)
        if again := sanitizing_request(request, result):
            result = with_diagnosis_of(run(again), result)
        outcomes = judge_workloads(run, request, result, origin, at_once) if origin else []
    (print_json if as_json else print_result)(result)
    _report_workloads(outcomes, origin, traces, file, quietly=as_json)
    _exit_with_verdict(result, result_json, quietly=as_json)


def submit(
    problem: shared.Problem,
    file: shared.File,
    submitter: options.Submitter = None,
    tag: options.Tags = None,
    hardware: options.Hardware = None,
    mode: shared.Mode = options.ModeChoice.SCORE,
    checks: shared.Checks = None,
    timeout: shared.Timeout = None,
    wait: Annotated[
        bool, typer.Option(help="Wait for the verdict. Ctrl-C while waiting cancels the submission.")
    ] = True,
    url: options.Url = None,
    as_json: options.AsJson = False,
    require_own_kernel: shared.OwnKernel = True,
    min_own_share: shared.OwnShare = None,
    fresh: Annotated[
        bool, typer.Option(help="Evaluate the kernel even if an identical submission has a cached result.")
    ] = False,
    problem_version: Annotated[
        str | None, typer.Option(help="Judge against this version, such as a draft's. It is then not ranked.")
    ] = None,
    compete: Annotated[bool, typer.Option(help="Let the result enter the leaderboard.")] = True,
    baseline: shared.Baseline = None,
    extra_baselines: shared.ExtraBaselines = None,
    allow_tf32: shared.AllowTf32 = False,
    precision: options.Precision = None,
    result_json: shared.ResultJson = None,
    entry_point: shared.EntryPoint = None,
    backward: options.Backward = False,
    destination_passing: shared.DestinationPassing = False,
    cases: options.Cases = None,
    traces: shared.Traces = None,
    diagnose: shared.Diagnose = None,
    metadata: Annotated[
        str | None, typer.Option(help="A JSON object to store with the submission.", metavar="JSON")
    ] = None,
) -> None:
    """Send one kernel to a service and show its verdict. Exits with 0 if it is accepted, and 1 if not."""
    problem_field = problem_fields(problem)
    labels = {"submitter": submitter, "tags": tag, "fresh": fresh, "compete": compete}
    labels["metadata"] = _parse_metadata(metadata)
    kernel_rules = {"require_own_kernel": require_own_kernel, "min_own_share": min_own_share}
    rules = {
        "mode": mode.value,
        "checks": _checks(checks, traces, mode),
        "allow_tf32": allow_tf32,
        "timeout_s": timeout,
        "precision": precision and precision.value,
        "backward": backward,
        "cases": cases,
        "diagnose": sorted({choice.value for choice in diagnose or []}),
    }
    code = _read_code(problem, file, entry_point, destination_passing, outputs=[result_json, traces])
    request = make_request(
        **code,
        **problem_field,
        **labels,
        **kernel_rules,
        **rules,
        problem_version=problem_version,
        hardware=hardware,
        baseline=baseline,
        baselines=extra_baselines,
    )
    with options.make_client(url) as client:
        if hardware is None and (in_header := _hardware_in_header(client, request.source or "")):
            request = request.model_copy(update={"hardware": in_header})
        if traces and not wait:
            raise KernelJudgeError("--traces does not go with --no-wait.")
        origin = None
        if traces:
            found = (
                _origin_in(request.reference)
                if request.reference
                else client.problem(problem, version=problem_version).origin
            )
            origin = _needed_for_traces(found)
        submission, outcomes = client.submit(request), list[WorkloadOutcome]()
        if wait:
            submission = wait_with_progress(client, submission)
        if origin and submission.result:
            with progress("judging the other workloads"):
                outcomes = judge_workloads(
                    Connection(client).evaluate, request, submission.result, origin, _WORKLOADS_AT_ONCE
                )
    if as_json:
        print_json(submission)
    elif submission.result is not None:
        print_result(submission.result)
        print_why_unranked(submission)
    else:
        out.print(f"{submission.id} is {submission.status}")
    _report_workloads(outcomes, origin, traces, file, quietly=as_json)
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


def _parse_metadata(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise KernelJudgeError(f"--metadata is not JSON: {error}.") from error


def _checks(checks: shared.ChecksChoice | None, traces: Path | None, mode: options.ModeChoice) -> str | None:
    if traces and (checks not in (None, "sol") or mode != "score"):
        raise KernelJudgeError("--traces goes only with --checks sol and --mode score.")
    return "sol" if traces else checks and checks.value


def _read_code(
    problem: str, file: str, entry_point: str | None, destination_passing: bool, *, outputs: list[Path | None]
) -> dict[str, Any]:
    """Returns the request's fields for the submission. Raises if one of `outputs` would replace an input."""
    for output in outputs:
        check_not_an_input(output, problem, file)
    fields = read_submission(problem, file, entry_point)
    return fields | {"destination_passing": True} if destination_passing else fields


def _origin_in(problem_source: str | None) -> Origin | None:
    return read_problem(problem_source, "").declaration.origin if problem_source else None


def _needed_for_traces(origin: Origin | None) -> Origin:
    if origin is None:
        raise KernelJudgeError("--traces needs a problem of SOL-ExecBench or flashinfer-bench.")
    return origin


def _report_workloads(
    outcomes: list[WorkloadOutcome], origin: Origin | None, traces: Path | None, file: str, *, quietly: bool
) -> None:
    """Writes the Traces if they were asked for. The outcomes are printed if the result did not show them."""
    if origin is None or traces is None:
        return
    if not quietly and not all(outcome.case for outcome in outcomes):
        print_outcomes(outcomes)
    name = read_solution(Path(file)).name if file.lower().endswith(".json") else Path(file).resolve().stem
    written = write_traces(traces, outcomes, origin, name)
    notes.print(f"Wrote {written} of {len(outcomes)} Traces to {traces}.", soft_wrap=True)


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
