"""The package's public names: none is lost, and each is documented."""

import inspect

import pytest
from pydantic import BaseModel

import kerneljudge
import kerneljudge_problems
from kerneljudge.settings import Settings

NAMES_OF_RELEASE_0_2 = """
Action AsyncClient Batch BatchItem BatchStatus BatchSummary BoardRecord BoardRecords CaseResult Change
ChangeKind Client Environment Evaluation Extension KernelJudgeError KernelTime Key Leaderboard
LeaderboardEntry NewKey Overall OverallEntry Phases ProblemDetail ProblemSummary Purpose QueueState
RankChange RequestRefused Rescore RescoreRequest RescoreStatus Result Role Selection Series
ServiceUnreachable Spread Status Submission SubmissionHistory SubmissionPage SubmissionRequest Verdict
__version__
""".split()
PUBLIC = [
    getattr(package, name) for package in (kerneljudge, kerneljudge_problems) for name in package.__all__
]


def test_every_released_name_is_still_exported():
    assert set(NAMES_OF_RELEASE_0_2) <= set(kerneljudge.__all__)
    assert all(hasattr(kerneljudge, name) for name in NAMES_OF_RELEASE_0_2)


def test_every_public_model_and_setting_has_a_description():
    models = [one for one in [*PUBLIC, Settings] if inspect.isclass(one) and issubclass(one, BaseModel)]
    missing = set()
    for model in models:
        schema = model.model_json_schema()
        for name, definition in {model.__name__: schema, **schema.get("$defs", {})}.items():
            parts = {name: definition} | {
                f"{name}.{k}": v for k, v in definition.get("properties", {}).items()
            }
            missing |= {part for part, described in parts.items() if not described.get("description")}
    assert missing <= {"JsonValue"}  # Which is pydantic's.


@pytest.mark.parametrize("client", [kerneljudge.Client, kerneljudge.AsyncClient])
def test_every_client_method_has_a_docstring(client):
    assert [name for name, method in vars(client).items() if name[0] != "_" and not method.__doc__] == []


@pytest.mark.parametrize("client", [kerneljudge.Client, kerneljudge.AsyncClient])
def test_the_source_of_a_generated_method_is_its_route(client):
    assert "/v1/submissions" in inspect.getsource(client.submit)
    assert inspect.iscoroutinefunction(client.submit) == (client is kerneljudge.AsyncClient)
