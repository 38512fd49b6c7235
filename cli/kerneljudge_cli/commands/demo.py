"""`demo`: a right and a wrong kernel, taken from submission to leaderboard on a temporary service."""

import typer

from kerneljudge import Client, Leaderboard, Submission, SubmissionRequest, Verdict
from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.commands.evaluate import wait_with_progress
from kerneljudge_cli.connection import temporary_service
from kerneljudge_cli.display import out, print_json, print_leaderboard, print_result
from kerneljudge_problems.catalogue import example

_PROBLEM = "mixed_gemm"
_EXPECTED_VERDICTS = {"triton_right": Verdict.ACCEPTED, "triton_wrong": Verdict.WRONG_ANSWER}


class _DemoOutput(Model):
    """What `demo --json` prints."""

    submissions: list[Submission]
    leaderboard: Leaderboard


def demo(device: options.Device = None, as_json: options.AsJson = False) -> None:
    """Try it out: start a temporary service, submit a right and a wrong kernel, and show the results."""
    settings = options.load_settings(device=device and device.value)
    with temporary_service(settings, only_bundled=True) as service:
        submissions = [_submit(service.client, name, quietly=as_json) for name in _EXPECTED_VERDICTS]
        report = _DemoOutput(submissions=submissions, leaderboard=service.client.leaderboard(_PROBLEM))
    if as_json:
        print_json(report)
    else:
        out.print()
        print_leaderboard(report.leaderboard)
    verdicts = [submission.result and submission.result.verdict for submission in submissions]
    if verdicts != list(_EXPECTED_VERDICTS.values()):
        raise typer.Exit(1)


def _submit(client: Client, name: str, *, quietly: bool) -> Submission:
    if not quietly:
        out.print(f"\n$ kerneljudge submit {_PROBLEM} example:{name}", style="bold")
    request = SubmissionRequest(problem=_PROBLEM, source=example(_PROBLEM, name), submitter="demo")
    submission = wait_with_progress(client, client.submit(request))
    if not quietly and submission.result is not None:
        print_result(submission.result)
    return submission
