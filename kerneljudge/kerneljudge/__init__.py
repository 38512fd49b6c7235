"""The Python client of kerneljudge, and the models of its requests and answers.

Start with `Client`, or `AsyncClient` under asyncio. The names in `__all__` are public, and the modules that
define them are internal. This package runs in the caller's process. The API, the workers and the sandbox
import its models too, so it never imports torch.
"""

from kerneljudge._client.asynchronous import AsyncClient
from kerneljudge._client.sync import Client
from kerneljudge.errors import KernelJudgeError, RequestRefused, ServiceUnreachable
from kerneljudge.models.batches import Batch, BatchItem, BatchStatus, BatchSummary
from kerneljudge.models.boards import (
    BoardChange,
    BoardRecord,
    BoardRecords,
    Leaderboard,
    LeaderboardEntry,
    Overall,
    OverallEntry,
)
from kerneljudge.models.cases import CaseResult, FailedCase, Mismatch, Passes, Spread
from kerneljudge.models.diagnoses import Diagnosis, KernelProfile, KernelResources, SanitizerError
from kerneljudge.models.evaluations import Evaluation, Purpose, QueueState, SubmissionHistory
from kerneljudge.models.files import CompileOptions
from kerneljudge.models.keys import Action, Key, NewKey, Role
from kerneljudge.models.problems import (
    Origin,
    ProblemDetail,
    ProblemState,
    ProblemSummary,
    ProblemVersion,
    PushedProblem,
    Series,
)
from kerneljudge.models.pruning import PruneReport
from kerneljudge.models.rescores import (
    Change,
    ChangeKind,
    RankChange,
    Rescore,
    RescoreRequest,
    RescoreStatus,
    VersionChange,
)
from kerneljudge.models.results import Environment, Extension, KernelTime, Phases, Result, Verdict
from kerneljudge.models.selection import Selection
from kerneljudge.models.submissions import Status, Submission, SubmissionPage, SubmissionRequest, Unranked
from kerneljudge.version import __version__

__all__ = [
    "Action",
    "AsyncClient",
    "Batch",
    "BatchItem",
    "BatchStatus",
    "BatchSummary",
    "BoardChange",
    "BoardRecord",
    "BoardRecords",
    "CaseResult",
    "Change",
    "ChangeKind",
    "Client",
    "CompileOptions",
    "Diagnosis",
    "Environment",
    "Evaluation",
    "Extension",
    "FailedCase",
    "KernelJudgeError",
    "KernelProfile",
    "KernelResources",
    "KernelTime",
    "Key",
    "Leaderboard",
    "LeaderboardEntry",
    "Mismatch",
    "NewKey",
    "Origin",
    "Overall",
    "OverallEntry",
    "Passes",
    "Phases",
    "ProblemDetail",
    "ProblemState",
    "ProblemSummary",
    "ProblemVersion",
    "PruneReport",
    "Purpose",
    "PushedProblem",
    "QueueState",
    "RankChange",
    "RequestRefused",
    "Rescore",
    "RescoreRequest",
    "RescoreStatus",
    "Result",
    "Role",
    "SanitizerError",
    "Selection",
    "Series",
    "ServiceUnreachable",
    "Spread",
    "Status",
    "Submission",
    "SubmissionHistory",
    "SubmissionPage",
    "SubmissionRequest",
    "Unranked",
    "Verdict",
    "VersionChange",
    "__version__",
]
