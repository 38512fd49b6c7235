"""The client and the public models of kerneljudge."""

from kerneljudge.boards import Leaderboard, LeaderboardEntry
from kerneljudge.client import Client
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.problems import ProblemDetail, ProblemSummary
from kerneljudge.results import CaseResult, Environment, KernelTime, Result, Verdict
from kerneljudge.submissions import Status, Submission, SubmissionRequest
from kerneljudge.version import __version__

__all__ = [
    "CaseResult",
    "Client",
    "Environment",
    "KernelJudgeError",
    "KernelTime",
    "Leaderboard",
    "LeaderboardEntry",
    "ProblemDetail",
    "ProblemSummary",
    "RequestRefused",
    "Result",
    "ServiceUnreachable",
    "Status",
    "Submission",
    "SubmissionRequest",
    "Verdict",
    "__version__",
]
