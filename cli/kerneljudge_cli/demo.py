"""`demo`: the whole path, on a throwaway service."""

import tempfile
import time
from pathlib import Path

import typer

from kerneljudge import Client, KernelJudgeError, Leaderboard, Submission, SubmissionRequest, Verdict
from kerneljudge.model import Model
from kerneljudge_cli import options
from kerneljudge_cli.display import out, print_json, print_leaderboard, print_result, progress
from kerneljudge_cli.judging import follow
from kerneljudge_problems.catalogue import example

_PROBLEM = "mixed_gemm"
_EXPECTED = {"triton_right": Verdict.ACCEPTED, "triton_wrong": Verdict.WRONG_ANSWER}


class _Report(Model):
    submissions: list[Submission]
    leaderboard: Leaderboard


def demo(device: options.Device = None, as_json: options.AsJson = False) -> None:
    """Start a throwaway service, submit a right and a wrong kernel, and show the verdicts and the board."""
    options.require_worker()
    from kerneljudge_cli.local import local_service

    with tempfile.TemporaryDirectory() as data, Path(data, "worker.log").open("wb") as log:
        settings = options.load_settings(device=device and device.value, data_dir=data)
        settings = settings.model_copy(update={"redis_url": None, "database_url": None, "problems_dir": None})
        with local_service(settings, "127.0.0.1", 0, log) as service, Client(service.url) as client:
            with progress("starting the service"):
                try:
                    while not client.health().hardware:
                        service.workers.revive()
                        time.sleep(0.1)
                except KernelJudgeError as error:
                    raise KernelJudgeError(f"{error}\n{Path(log.name).read_text().strip()}") from error
            submissions = [_submit(client, name, quietly=as_json) for name in _EXPECTED]
            report = _Report(submissions=submissions, leaderboard=client.leaderboard(_PROBLEM))
    if as_json:
        print_json(report)
    else:
        out.print()
        print_leaderboard(report.leaderboard)
    if [submission.result and submission.result.verdict for submission in submissions] != [
        *_EXPECTED.values()
    ]:
        raise typer.Exit(1)


def _submit(client: Client, name: str, *, quietly: bool) -> Submission:
    if not quietly:
        out.print(f"\n$ kerneljudge submit {_PROBLEM} example:{name}", style="bold")
    request = SubmissionRequest(problem=_PROBLEM, source=example(_PROBLEM, name), submitter="demo")
    submission = follow(client, client.submit(request))
    if not quietly and submission.result is not None:
        print_result(submission.result)
    return submission
