"""The routes for workers: leasing a job, reporting its outcome, and the check of the release."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import Client, Phases
from kerneljudge.models.worker_protocol import RELEASE_HEADER, release_mismatch
from kerneljudge.version import RELEASE
from tests.support.api_harness import (
    REQUEST,
    WORKER,
    WRONG,
    FakeWorker,
    accepted,
    assert_refused,
    bearer,
    started,
)
from tests.support.route_rules import ALLOWED, WORKERS

WORKER_ROUTES = [route for route, roles in ALLOWED.items() if roles == WORKERS]


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path) as api:
        yield api


@pytest.mark.postgres_too
def test_one_worker_gets_the_job_and_the_first_verdict_wins(api):
    submission_id, workers = api.submit(), [FakeWorker(api, f"w{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(FakeWorker.take, workers))
    ((holder, job),) = [(worker, job) for worker, job in zip(workers, jobs, strict=True) if job]
    assert api.shown(submission_id)["status"] == "running"
    assert (holder.answer(job, WRONG), holder.answer(job, accepted(2))) == (True, False)
    assert api.shown(submission_id)["result"]["verdict"] == "wrong_answer"


def test_each_submission_has_a_seed_that_only_workers_see(api):
    ids = [api.submit(), api.submit()]
    first, second = map(api.take, ids)
    assert first.seed != second.seed
    assert first.seed not in json.dumps(api.shown(ids[0]))
    assert "def linear_gelu" in first.problem_source


def test_our_failure_is_retried_and_then_a_system_error(api):
    submission_id = api.submit()
    for attempt in (1, 2, 3):
        job = api.take(submission_id)
        assert job.attempt == attempt
        assert (api.worker.fail(job, attempt=attempt - 1), api.worker.fail(job)) == (False, True)
    result = api.shown(submission_id)["result"]
    assert (result["verdict"], result["score"]) == ("system_error", None)


def test_a_job_goes_to_another_worker_when_its_worker_stops_responding(tmp_path, database):
    with started(tmp_path, lease_s=0.1) as api:
        first = api.take(api.submit())
        second = FakeWorker(api, "other", "cpu").take(wait=60)
        assert (second.id, second.attempt) == (first.id, 2)
        assert api.worker.heartbeat(first) == [first.id]


def test_a_worker_must_give_its_name_and_the_attempt(api):
    job, result = api.take(api.submit()), WRONG.model_dump(mode="json")
    for route, body, missing in [
        ("next", {"hardware": "cpu"}, "worker"),
        ("outcome", {"job_id": job.id, "attempt": 1, "outcome": result}, "worker"),
        ("outcome", {"job_id": job.id, "worker": api.worker.name, "outcome": result}, "attempt"),
    ]:
        assert_refused(api.post(f"/v1/jobs/{route}", json=body, headers=WORKER), 422, missing)
    assert api.shown(job.id)["status"] == "running"


def test_a_worker_from_before_the_release_header_is_told_to_upgrade(tmp_path):
    with started(tmp_path) as api:
        response = api.get("/v1/jobs/greeting", headers=bearer("for-workers"))
    assert_refused(response, 412, f"The API runs release {RELEASE}, but the worker runs an older release.")


@pytest.mark.parametrize("release", [None, "0.1.0 (evaluator 1)"])
def test_another_release_is_refused_before_its_body_is_read_and_changes_nothing(tmp_path, release):
    headers = bearer("for-workers") | {"Content-Type": "application/json"}
    headers |= {RELEASE_HEADER: release} if release else {}
    with started(tmp_path) as api:
        running, queued = api.take(api.submit()).id, api.submit()
        slot = {"worker": api.worker.name, "hardware": "cpu", "attempt": 1}
        valid_bodies = {
            "/v1/jobs/heartbeat": json.dumps({"name": "w", "hardware": "cpu", "slots": 1}),
            "/v1/jobs/next": json.dumps(slot),
            "/v1/jobs/start": json.dumps(slot | {"job_id": queued}),
            "/v1/jobs/outcome": json.dumps(slot | {"job_id": running, "outcome": {"reason": "no"}}),
        }
        for method, path in WORKER_ROUTES:
            for body in (valid_bodies.get(path), "{ not JSON", "[" * 99):
                response = api.request(method, path, content=body, headers=headers)
                assert_refused(response, 412, release_mismatch(api=RELEASE, worker=release))
                assert response.headers[RELEASE_HEADER] == RELEASE
        assert [api.shown(one)["status"] for one in (running, queued)] == ["running", "queued"]
        assert api.client.queue().fleet == []


def test_the_key_is_checked_before_the_release_and_a_wrong_one_learns_nothing(tmp_path):
    with started(tmp_path) as api:
        for method, path in WORKER_ROUTES:
            response = api.request(method, path.format("a"), headers=bearer("wrong"))
            assert (response.status_code, RELEASE_HEADER in response.headers) == (401, False)


def test_every_response_to_a_worker_names_the_release(tmp_path):
    def post(route, **fields):
        body = {"worker": "w", "hardware": "cpu", "attempt": 1, **fields}
        return api.post(f"/v1/jobs/{route}", json=body, headers=WORKER)

    with started(tmp_path) as api:
        first, _ = api.submit(), api.submit()
        responses = [
            api.get("/v1/jobs/greeting", headers=WORKER),
            post("heartbeat", name="w", slots=2),
            post("start", job_id=first),
            *(post("next") for _ in range(2)),
            post("outcome", job_id=first, outcome={"reason": "no"}),
            post("heartbeat"),
            post("heartbeat", name="x" * (9 << 20)),
        ]
    assert [response.status_code for response in responses] == [200, 200, 200, 200, 204, 200, 422, 413]
    assert {response.headers.get(RELEASE_HEADER) for response in responses} == {RELEASE}


def test_a_dequeued_job_starts_only_if_it_is_queued_and_suits_the_worker(api):
    cancelled, wanted = api.submit(), api.submit(hardware="H100")
    api.client.cancel(cancelled)
    for job_id, slot in [
        (cancelled, {}),
        ("unknown", {}),
        (wanted, {"attempt": 2}),
        (wanted, {"hardware": "cpu"}),
        (wanted, {"lowest": 0}),
    ]:
        assert api.worker.start(job_id, **slot) is None
    assert (api.worker.start(wanted).id, api.worker.start(wanted), api.worker.start(wanted, 2)) == (
        wanted,
        None,
        None,
    )


def test_a_dequeued_job_does_not_start_once_its_keys_gpu_time_is_spent(api):
    user = Client(api.url, api.client.create_key("ann", gpu_s_per_day=1).secret)
    first, second = (user.submit(REQUEST).id for _ in range(2))
    assert api.worker.answer(api.worker.start(first), WRONG.model_copy(update={"phases": Phases(verify_s=9)}))
    assert api.worker.start(second) is None
