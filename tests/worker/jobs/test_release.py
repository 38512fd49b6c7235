"""A worker works only for an API of its own release."""

import contextlib
import re
import threading
from types import SimpleNamespace

import pytest

from kerneljudge import KernelJudgeError, Result, SubmissionRequest, Verdict
from kerneljudge.errors import RequestRefused
from kerneljudge.models.worker_protocol import RELEASE_HEADER, Job, release_mismatch
from kerneljudge.settings import Settings
from kerneljudge.version import RELEASE
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.jobs.api_client import ApiClient, Slot
from kerneljudge_worker.jobs.loop import JobLoop
from kerneljudge_worker.main import run_worker
from tests.support.harness import scripted_server

SAME_RELEASE = {RELEASE_HEADER: RELEASE}
GREETING = {"status": "ok", "version": "any", "queue": "direct", "hardware": []}
LEASES = {"lost": [], "lease_s": 60}
JOB = Job(
    id="job",
    attempt=1,
    request=SubmissionRequest(source="x", reference="x"),
    problem_source=None,
    seed="seed",
)
WRONG = Result.refusal(Verdict.WRONG_ANSWER, "no")


@pytest.fixture(params=["it refuses us", "it sends another release", "it sends none"])
def other_api(request):
    """The message for an API of another release, and its reply in place of a given successful one."""
    release = None if request.param == "it sends none" else "0.0.1"
    message = release_mismatch(api=release, worker=RELEASE)

    def reply(body):
        if request.param == "it refuses us":
            return 412, {"detail": message}, {}
        return 200, body, {RELEASE_HEADER: release} if release else {}

    return SimpleNamespace(reply=reply, message=re.escape(message))


def routes(requests):
    return [request["path"].removeprefix("/v1/jobs/").partition("?")[0] for request in requests]


def run_loop(url, evaluate):
    loop = JobLoop(Settings(url=url, worker_token="key"), None, 1, threading.Event())
    loop.run(SimpleNamespace(evaluate=evaluate), None)


def test_the_same_release_is_greeted_after_an_outage():
    with (
        scripted_server((503, {"detail": "Starting."}, {}), None, (200, GREETING, SAME_RELEASE)) as (
            url,
            sent,
        ),
        contextlib.closing(ApiClient(url, "key", "name")) as client,
    ):
        assert client.wait_for_greeting(threading.Event()).queue == "direct"
    assert [request["headers"][RELEASE_HEADER] for request in sent] == [RELEASE] * 3


def test_a_worker_does_not_start_for_another_release(other_api):
    with (
        scripted_server(other_api.reply(GREETING)) as (url, requests),
        pytest.raises(KernelJudgeError, match=other_api.message),
    ):
        run_worker(Settings(url=url, worker_token="key"), None, threading.Event())
    assert routes(requests) == ["greeting"]


def test_a_job_from_another_release_is_not_run_and_no_other_is_leased(other_api):
    evaluated = []
    replies = [(200, LEASES, SAME_RELEASE), other_api.reply(JOB.model_dump(mode="json"))]
    with (
        scripted_server(*replies) as (url, requests),
        pytest.raises(KernelJudgeError, match=other_api.message),
    ):
        run_loop(url, evaluated.append)
    assert (routes(requests), evaluated) == (["heartbeat", "next"], [])


@pytest.mark.parametrize("finishes", [False, True], ids=["it stops", "it finishes all the same"])
@pytest.mark.slow
def test_a_running_job_gets_neither_a_verdict_nor_a_failure_when_the_api_changes(other_api, finishes):
    def evaluate(task):
        assert task.abandon.wait(60)
        if finishes:
            return WRONG
        raise Abandoned

    replies = [(200, body, SAME_RELEASE) for body in (LEASES, JOB.model_dump(mode="json"))]
    with (
        scripted_server(*replies, other_api.reply(LEASES)) as (url, requests),
        pytest.raises(KernelJudgeError, match=other_api.message),
    ):
        run_loop(url, evaluate)
    assert routes(requests) == ["heartbeat", "next", "heartbeat"]


def test_a_delivery_to_another_release_is_not_repeated_or_turned_into_a_failure(other_api):
    with (
        scripted_server(other_api.reply({})) as (url, requests),
        contextlib.closing(ApiClient(url, "key", "name")) as client,
    ):
        client.deliver(JOB, WRONG)
        with pytest.raises(RequestRefused, match=other_api.message):
            client.start_next(Slot("cpu"))
    assert routes(requests) == ["outcome"]
