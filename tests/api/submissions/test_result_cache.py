"""Which results are repeated, and which submissions get them."""

import pytest

from kerneljudge import Client, Phases, Verdict
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_api.queue import fleet
from tests.support.api_harness import REQUEST, FakeWorker, accepted, refused, started
from tests.support.harness import eventually


@pytest.fixture
def api(caching_api):
    return caching_api


@pytest.fixture(params=["one", "two", None], ids=["on a like host", "on another", "with caching off"])
def other(api, request):
    """A second worker with the same hardware."""
    worker = FakeWorker(api, "other")
    worker.heartbeat(fingerprint=request.param)
    worker.fingerprint = request.param
    return worker


def repeated(api, **fields):
    """Submits, and returns the result that came at once. If none did, cancels it and returns None."""
    sent = api.client.submit(REQUEST | {"compete": False} | fields)
    if sent.result is None:
        api.client.cancel(sent.id)
    return sent.result


@pytest.mark.postgres_too
def test_a_repeat_is_answered_at_once_ahead_of_the_queue_with_its_code_and_for_no_gpu_time(api):
    key = api.client.create_key("ann")
    result = accepted(2, phases=Phases(verify_s=2, time_s=1))
    with Client(api.url, key.secret) as ann:
        first = ann.submit(REQUEST)
        api.work(lambda job: WorkerResult(**dict(result), extracted_code="y = 2"))
        ahead = ann.submit(REQUEST | {"source": "other"})
        again = ann.submit(REQUEST)
    assert (again.status, again.queue_position, again.result.cached_from) == ("done", None, first.id)
    own = {"cached": True, "cached_from": first.id, "phases": again.result.phases}
    assert (again.result, again.result.device_s) == (result.model_copy(update=own), 0)
    assert api.get(f"/v1/submissions/{again.id}?source=true").json()["code"] == "y = 2"
    assert api.client.keys()[0].gpu_s_used == 6  # Its two measurements.
    assert [job.id for job in api.work(lambda job: refused())] == [ahead.id]
    assert 'cache_lookups_total{cache="result",outcome="hit"} 1.0' in api.get("/metrics").text
    assert "fingerprint" not in api.get("/v1/queue").text


def test_a_kernelgym_task_is_repeated(api):
    task = {"reference_code": "x" * 10, "kernel_code": "y" * 10}
    api.service.long_polls.release_all()
    api.post("/evaluate", json=task | {"task_id": "first"})
    api.work(lambda job: refused(message="the first"))
    assert "the first" in api.post("/evaluate", json=task | {"task_id": "again"}).json()["error_message"]


def test_timeouts_limits_and_null_scores_are_never_repeated(api):
    refusals = [verdict for verdict in Verdict if verdict != "accepted"]
    for verdict in refusals:
        api.judged(refused(verdict), source=verdict)
    never = {"timeout", "resource_limit", "unsupported", "problem_error", "system_error"}
    assert {verdict for verdict in refusals if not repeated(api, source=verdict)} == never


def test_a_result_is_repeated_for_other_labels_but_for_no_other_option_or_team(api):
    api.judged(refused())
    assert repeated(api, submitter="b", tags=["t"], hardware="h100")
    others = {"source": "y", "mode": "verify", "checks": "kernelbench", "timeout_s": 3, "fresh": True}
    others |= {
        "precision": "bf16",
        "require_own_kernel": False,
        "min_own_share": 0.5,
        "problem": "gqa_decode",
    }
    assert [name for name, value in others.items() if repeated(api, **{name: value})] == []
    ann, bo, cy = (api.client.create_key(n, team=t) for n, t in [("ann", "a"), ("bo", "a"), ("cy", "c")])
    answers = []
    for key in (ann, bo, cy):
        with Client(api.url, key.secret) as member:
            answers.append(member.submit(REQUEST).status)
        api.work(lambda job: refused())
    assert answers == ["queued", "done", "queued"]


def test_a_result_for_another_version_of_the_problem_is_not_repeated(api):
    api.judged(refused(version="earlier"))
    assert not repeated(api)


def test_a_fresh_result_replaces_the_earlier_one(api):
    api.judged(refused())
    fresh = api.judged(refused("compile_error"), fresh=True)
    api.judged(refused("timeout"), fresh=True)
    assert repeated(api).cached_from == fresh
    api.client.disqualify(fresh, "It reads the answer.")
    assert not repeated(api)


def test_a_result_is_repeated_only_while_a_worker_with_its_fingerprint_is_taking_jobs(api, monkeypatch):
    api.judged(refused())
    changes = [{"fingerprint": "two"}, {"fingerprint": None}]
    for change in changes + [{"state": state} for state in ("unfit", "draining", "stopped")]:
        api.worker.heartbeat(**{"fingerprint": "one"} | change)
        assert not repeated(api), change
    FakeWorker(api, "another host").heartbeat(fingerprint="one")
    assert repeated(api)
    monkeypatch.setattr(fleet, "_CONNECTED_FOR_S", 0)
    assert api.client.queue().fleet == []
    assert not repeated(api)


@pytest.mark.postgres_too
def test_a_repeat_that_was_sent_while_no_worker_was_there_is_answered_when_one_comes(tmp_path, database):
    with started(tmp_path) as api:
        api.worker.heartbeat(fingerprint="one")
        first = api.judged(refused())
        api.worker.heartbeat(state="stopped")
    with started(tmp_path) as api:
        again, new = api.submit(), api.submit(source="new")
        api.worker.heartbeat(fingerprint="one")
        assert (api.client.get(again).result.cached_from, api.take().id) == (first, new)


def test_a_result_answers_only_a_job_that_its_worker_could_take(api):
    cpu, pcie = FakeWorker(api, "cpu", "cpu"), FakeWorker(api, "pcie", "NVIDIA H100 PCIe")
    for worker, source in [(cpu, "on a cpu"), (pcie, "on pcie")]:
        worker.heartbeat(fingerprint=worker.name)
        api.submit(source=source)
        worker.answer(worker.take(), refused())
    wanted = [None, "cpu", "any GPU", "h100", "NVIDIA H100"]
    assert [name for name in wanted if repeated(api, source="on a cpu", hardware=name)] == [None, "cpu"]
    assert [name for name in wanted if repeated(api, source="on pcie", hardware=name)] == [None, *wanted[2:4]]
    cpu.heartbeat(fingerprint="cpu", state="stopped")
    assert not repeated(api, source="on a cpu")


def test_a_repeat_is_ranked_if_it_competes_itself_and_a_would_be_leader_is_measured_again(api):
    first = api.judged(accepted(2), compete=False)
    again = api.client.submit(REQUEST | {"submitter": "ann"})
    assert (again.status, api.ranks()) == ("running", [])
    (second,) = api.work(lambda job: accepted(2.5))
    result = api.client.get(second.submission_id).result
    assert (result.cached_from, result.ranked, api.ranks()) == (first, True, [(1, "ann", 2)])
    api.judged(accepted(2, ranked=False), source="not eligible")
    assert not repeated(api, source="not eligible", compete=True).ranked
    api.judged(accepted(1), source="slow", submitter="bo")
    assert not repeated(api, source="slow", submitter="cy").ranked
    assert repeated(api, source="slow", submitter="di", compete=True).ranked
    assert api.ranks() == [(1, "ann", 2), (2, "bo", 1), (2, "di", 1)]


@pytest.mark.parametrize(("again", "kept", "origin"), [(3, 2, 0), (1, 1, 1)])
def test_a_repeat_gets_the_worse_of_a_leaders_two_measurements(api, again, kept, origin):
    measurements = api.client.history(api.judged(accepted(2), accepted(again))).evaluations
    result = repeated(api)
    assert (result.speedup, result.cached_from) == (kept, measurements[origin].id)


@pytest.mark.parametrize(
    "second",
    [refused(), accepted(1), refused("timeout"), refused("problem_error")],
    ids=["wrong", "worse", "slow", "unusable"],
)
def test_a_second_measurement_overturns_the_first_unless_it_bears_it_out(api, other, second):
    api.submit()
    api.work(lambda job: accepted(2), most=1)
    other.answer(job := other.take(), second)
    result = repeated(api)
    is_repeatable = other.fingerprint and second.verdict in ("wrong_answer", "accepted")
    assert (result and result.cached_from) == (job.id if is_repeatable else None)


@pytest.mark.parametrize("overturned", ["first", "repeat"])
def test_a_rescore_overturns_the_result(api, other, overturned):
    first = api.judged(accepted(2), compete=False, tags=["first"])
    assert repeated(api, tags=["repeat"]).cached_from == first
    rescore = api.client.start_rescore(tag=overturned).id
    other.answer(job := eventually(other.take), refused())
    assert api.client.rescore(rescore, wait_s=60).status == "done"
    result = repeated(api)
    assert (result and result.cached_from) == (other.fingerprint and job.id)


@pytest.mark.postgres_too
def test_a_disqualification_overturns_the_result_and_the_new_one_is_repeated(api):
    api.client.disqualify(api.judged(accepted(2)), "It reads the answer.")
    anew = api.judged(refused())
    assert repeated(api).cached_from == anew


def test_a_result_that_never_became_current_is_not_repeated(api):
    first = api.judged(refused())
    api.client.replay(first)
    assert len(api.work(lambda job: accepted(2))) == 1
    assert repeated(api).cached_from == first
    api.rescored(lambda job: accepted(2), everything=True, review=True)
    assert not repeated(api)
    cancelled = api.submit(source="cancelled before its second measurement")
    api.work(lambda job: accepted(3), most=1)
    api.client.cancel(cancelled)
    assert not repeated(api, source="cancelled before its second measurement")
