"""Keys, their quotas, and the log of what maintainers do."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from kerneljudge import Client, KernelJudgeError, Phases, RequestRefused
from kerneljudge.settings import Settings
from kerneljudge_api.auth.loopback import check_exposure
from kerneljudge_api.db.schema import metadata
from kerneljudge_api.queue import quotas
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, accepted, assert_refused, bearer, started
from tests.support.harness import eventually, run_command


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        yield api


@pytest.fixture
def clock(monkeypatch):
    """Freezes the clock that quotas use, until the test advances it."""
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(quotas, "time", clock)
    return clock


def post(api, key, path="/v1/submissions", body=REQUEST, **headers):
    return api.post(path, json=body, headers=bearer(key.secret) | headers)


def assert_must_wait(response, seconds, words):
    assert_refused(response, 429, words)
    assert response.headers["Retry-After"] == str(seconds)


def test_a_secret_is_shown_once_and_stored_nowhere(api, caplog):
    caplog.set_level("INFO")
    caplog.handler.setFormatter(logging.Formatter("%(message)s %(fields)s", defaults={"fields": ""}))
    key = api.client.create_key("ann", team="lab")
    assert post(api, key).json()["submitter"] == "ann"
    with api.service.database.engine.connect() as db:
        stored = repr([db.execute(select(table)).all() for table in metadata.tables.values()])
    shown = [api.get(path, headers=bearer("keeper")).text for path in ("/v1/keys", "/v1/actions")]
    assert all(
        key.id in text and key.secret[3:] not in text for text in (stored, caplog.text, repr(key), *shown)
    )


def test_a_key_sets_the_submitters_name_and_reserves_it(tmp_path, database):
    with started(tmp_path, token="common", maintainer_token="keeper") as api:
        for role in ("submitter", "maintainer"):
            key = api.client.create_key(f"a {role}", role=role)
            assert_refused(post(api, key, body=REQUEST | {"submitter": "bo"}), 403, f"is for 'a {role}'")
            common = SimpleNamespace(secret="common")
            assert_refused(post(api, common, body=REQUEST | {"submitter": key.name}), 403, "Cannot submit as")


def test_names_do_not_share_idempotency_keys(api):
    ann, bo, ann_again = (api.client.create_key(name) for name in ("ann", "bo", "ann"))
    ids = [post(api, key, **{"Idempotency-Key": "1"}).json()["id"] for key in (ann, bo, ann_again)]
    assert ids[0] == ids[2] != ids[1]


def test_the_first_key_closes_the_service_and_revoking_it_does_not_open_it(tmp_path, database):
    with started(tmp_path) as api:
        api.client.create_key("gpus", role="worker")
        with pytest.raises(KernelJudgeError, match="keys create"):
            check_exposure("0.0.0.0", Settings(data_dir=tmp_path))
        key = api.client.create_key("keeper", role="maintainer")
        check_exposure("0.0.0.0", Settings(data_dir=tmp_path))
        assert_refused(api.get("/v1/queue"), 401, "missing")
        Client(api.url, key.secret).revoke_key(key.id)
        assert_refused(post(api, key), 401, "revoked")
        assert_refused(api.get("/v1/queue"), 401, "missing")


def test_a_key_that_the_service_finds_in_its_environment_can_still_be_revoked(tmp_path):
    with started(tmp_path) as api:
        key = api.client.create_key("root", role="maintainer")
        Client(api.url, key.secret).revoke_key(key.id)
    for setting in ("token", "maintainer_token"):
        with started(tmp_path, **{setting: key.secret}) as api:
            assert_refused(post(api, key), 401, "revoked")


def test_a_revoked_keys_work_goes_on_unless_it_is_cancelled(api):
    keys = [api.client.create_key(name) for name in ("kept", "leaked")]
    ids = [post(api, key).json()["id"] for key in keys]
    api.client.revoke_key(keys[0].id)
    api.client.revoke_key(keys[1].id, cancel=True)
    assert [api.client.get(one).status for one in ids] == ["queued", "cancelled"]


@pytest.mark.postgres_too
def test_the_rate_holds_for_concurrent_requests_and_a_repeat_is_free(api, clock):
    key, other = api.client.create_key("ann", per_minute=6), api.client.create_key("bo", per_minute=6)
    first = post(api, key, **{"Idempotency-Key": "1"}).json()["id"]
    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(lambda _: post(api, key).status_code, range(12))) == [202] * 5 + [429] * 7
    assert_must_wait(post(api, key), 10, "6 submissions a minute")
    assert (post(api, key, **{"Idempotency-Key": "1"}).json()["id"], post(api, other).status_code) == (
        first,
        202,
    )
    clock.now += 10
    assert [post(api, key).status_code for _ in range(2)] == [202, 429]
    batch = {"submissions": [REQUEST] * 12}
    assert_must_wait(post(api, key, "/v1/batches", batch), 60, "a minute")
    clock.now += 60
    assert post(api, key, "/v1/batches", batch).status_code == 202
    assert_must_wait(post(api, key), 70, "a minute")


def test_max_queued_holds_on_every_route_that_submits(api):
    key = api.client.create_key("ann", max_queued=3)
    ann, batch = Client(api.url, key.secret, retry_s=0), {"submissions": [REQUEST] * 2}
    cancelled = ann.cancel_batch(ann.submit_batch([REQUEST] * 2).id)
    assert [post(api, key).status_code for _ in range(3)] == [202] * 3
    gym = {"task_id": "1", "kernel_code": "x" * 10, "reference_code": "x" * 10}
    for way in [(), ("/v1/batches", batch), (f"/v1/batches/{cancelled.id}/resume", None), ("/evaluate", gym)]:
        assert_must_wait(post(api, key, *way), 5, "has 3 submissions queued, and may have 3")
    assert_must_wait(post(api, key, "/v1/batches", {"submissions": [REQUEST] * 4}), 3600, "Split")
    FakeWorker(api).take()
    assert ann.submit(REQUEST).status == "queued"
    with pytest.raises(RequestRefused) as refusal:
        ann.submit(REQUEST)
    assert (refusal.value.retry_after_s, api.client.set_quota(key.id, max_queued=None).max_queued) == (
        5,
        None,
    )
    assert ann.submit(REQUEST).status == "queued"


@pytest.mark.postgres_too
def test_a_key_out_of_gpu_time_is_refused_and_its_queued_jobs_wait(api, clock):
    key, worker = api.client.create_key("ann", gpu_s_per_day=100), FakeWorker(api)
    post(api, key, "/v1/batches", {"submissions": [REQUEST] * 3})
    spent = WRONG.model_copy(update={"phases": Phases(queue_s=500, build_s=500, verify_s=25, time_s=50)})
    assert [worker.answer(worker.take(), spent), worker.answer(worker.take(), spent), worker.take()] == [
        True,
        True,
        None,
    ]
    assert_must_wait(post(api, key), 43_200, "100 s of GPU time a day")
    clock.now += 43_201
    running = worker.take()
    api.client.cancel(running.id)
    assert api.client.keys()[0].gpu_s_used > 150


@pytest.mark.postgres_too
def test_each_action_of_a_maintainer_is_logged_with_its_key(api):
    judged, queued = api.judged(accepted(2)), api.submit()
    key = api.client.create_key("root", role="maintainer")
    with Client(api.url, key.secret) as root:
        root.cancel(queued)
        root.disqualify(judged, "It cheats.")
        root.reinstate(judged, "It does not.")
        root.replay(judged)
        rescore = root.start_rescore(everything=True, review=True).id
        api.finish(rescore, lambda job: accepted(2))
        root.publish_rescore(rescore)
        root.roll_back_rescore(rescore)
        root.cancel_rescore(root.start_rescore(everything=True).id)
        root.resume_batch(root.cancel_batch(root.submit_batch([REQUEST]).id).id)
        root.set_quota(key.id, per_minute=5)
        with pytest.raises(RequestRefused):
            root.cancel(judged)
        root.revoke_key(key.id)
    first = api.client.actions(limit=4)
    created, *log = (first.items + api.client.actions(cursor=first.next).items)[::-1]
    assert (created.by, created.action, created.target) == ("the maintainers' token", "create_key", key.id)
    assert " ".join(one.action for one in log) == (
        "cancel disqualify reinstate replay start_rescore publish_rescore roll_back_rescore start_rescore "
        "cancel_rescore cancel_batch resume_batch set_quota revoke_key"
    )
    assert ({one.by for one in log}, log[1].target, log[1].detail) == (
        {f"root ({key.id})"},
        judged,
        "It cheats.",
    )


@pytest.mark.slow
def test_the_command_works_on_the_database_and_through_a_service(tmp_path):
    made = run_command("keys", "create", "root", "--role", "maintainer", "--data", tmp_path)
    with started(tmp_path) as api:
        via_service = {"KERNELJUDGE_URL": api.url, "KERNELJUDGE_TOKEN": made.stdout.strip()}
        ann = SimpleNamespace(
            **json.loads(
                run_command("keys", "create", "ann", "--max-queued=9", "--json", **via_service).stdout
            )
        )
        assert (
            "5 a minute"
            in run_command("keys", "limit", ann.id, "--per-minute=5", "--max-queued=0", **via_service).stdout
        )
        assert post(api, ann).status_code == 202
        assert run_command("keys", "revoke", ann.id, "--data", tmp_path).returncode == 0
        eventually(lambda: post(api, ann).status_code == 401)
        listed = run_command("keys", "list", COLUMNS="200", **via_service).stdout
        assert ("submitter, revoked" in listed, "queued" in listed, "kj_" in listed) == (True, False, False)
        assert f"on the database  revoke_key {ann.id}" in run_command("actions", **via_service).stdout


@pytest.mark.postgres_too
def test_a_clock_that_steps_back_does_not_stop_a_bucket_from_refilling(api, clock):
    key = api.client.create_key("ann", per_minute=2)
    assert [post(api, key).status_code for _ in range(3)] == [202, 202, 429]
    clock.now -= 3600
    eventually(lambda: post(api, key).headers["Retry-After"] == "30")
    clock.now += 30
    assert post(api, key).status_code == 202


def test_reading_has_a_quota_in_which_a_large_response_counts_for_more(api):
    key, other = (api.client.create_key(name, reads_per_minute=3) for name in ("ann", "bo"))
    assert [api.get("/v1/queue", headers=bearer(key.secret)).status_code for _ in range(3)] == [200] * 3
    for path in ("/v1/leaderboards", "/queue", "/v1/export"):
        assert_must_wait(api.get(path, headers=bearer(key.secret)), 20, "3 reads a minute")
    assert post(api, key).status_code == 202
    api.client.set_quota(key.id, reads_per_minute=None)
    assert api.get("/v1/queue", headers=bearer(key.secret)).status_code == 200
    post(api, other, body=REQUEST | {"source": "#" * 200_000})
    assert api.get("/v1/export?submitter=bo", headers=bearer(other.secret)).status_code == 200
    assert_must_wait(api.get("/v1/queue", headers=bearer(other.secret)), 40, "3 reads a minute")


def test_visitors_share_a_quota_by_address_that_callers_with_a_key_do_not_use(tmp_path):
    with started(tmp_path, token="common", public_boards=True, public_reads_per_minute=2) as api:
        paths = ("/v1/leaderboards/mixed_gemm", "/overall", "/v1/problems", "/", "/healthz")
        assert [api.get(path).status_code for path in paths] == [200, 200, 429, 429, 200]
        assert api.get("/v1/problems", headers=bearer("common")).status_code == 200
