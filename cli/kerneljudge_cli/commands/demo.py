"""`demo`: the whole path, on a throwaway service."""

import typer

from kerneljudge import Client, Leaderboard, Submission, SubmissionRequest, Verdict
from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.commands.evaluate import follow
from kerneljudge_cli.connection import throwaway_service
from kerneljudge_cli.display import out, print_json, print_leaderboard, print_result
from kerneljudge_problems.catalogue import example

_PROBLEM = "mixed_gemm"
_EXPECTED = {"triton_right": Verdict.ACCEPTED, "triton_wrong": Verdict.WRONG_ANSWER}


class _Report(Model):
    submissions: list[Submission]
    leaderboard: Leaderboard


def demo(device: options.Device = None, as_json: options.AsJson = False) -> None:
    """Start a throwaway service, submit a right and a wrong kernel, and show the verdicts and the board."""
    settings = options.load_settings(device=device and device.value)
    with throwaway_service(settings, only_bundled=True) as service:
        submissions = [_submit(service.client, name, quietly=as_json) for name in _EXPECTED]
        report = _Report(submissions=submissions, leaderboard=service.client.leaderboard(_PROBLEM))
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
