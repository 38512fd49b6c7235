"""The client and the public models of kerneljudge."""

from kerneljudge.boards import Leaderboard, LeaderboardEntry
from kerneljudge.client import Client
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.problems import ProblemDetail, ProblemSummary, Series
from kerneljudge.results import (
    CaseResult,
    Environment,
    Extension,
    KernelTime,
    Phases,
    Result,
    Spread,
    Verdict,
)
from kerneljudge.submissions import Status, Submission, SubmissionRequest
from kerneljudge.version import __version__

__all__ = [
    "CaseResult",
    "Client",
    "Environment",
    "Extension",
    "KernelJudgeError",
    "KernelTime",
    "Leaderboard",
    "LeaderboardEntry",
    "Phases",
    "ProblemDetail",
    "ProblemSummary",
    "RequestRefused",
    "Result",
    "Series",
    "ServiceUnreachable",
    "Spread",
    "Status",
    "Submission",
    "SubmissionRequest",
    "Verdict",
    "__version__",
]
