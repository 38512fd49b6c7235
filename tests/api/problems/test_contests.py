"""Opening times, deadlines, public boards, and disqualifying the same code under any name."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from kerneljudge import RequestRefused
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_api.db import transactions
from tests.support.api_harness import REQUEST, accepted, assert_refused, bearer, started
from tests.support.harness import eventually
from tests.support.kernels import RELU

NOON = datetime(2030, 3, 1, 12, tzinfo=UTC)
INSTANT = timedelta(microseconds=1)


@pytest.fixture
def clock(monkeypatch):
    """Stops the API's clock at the time in the list that it returns."""
    times = [NOON - timedelta(minutes=1)]

    class Stopped(datetime):
        @classmethod
        def now(cls, tz=None):
            return times[0]

    monkeypatch.setattr(transactions, "datetime", Stopped)
    return times


@pytest.mark.postgres_too
def test_a_deadline_holds_to_the_second_however_late_the_judging_is(api, clock):
    api.client.put_problem("mixed_gemm", closes_at="2030-03-01T13:00:00+01:00", reason="Round one.")
    sent = {}
    for name, clock[0] in {
        "early": NOON - INSTANT,
        "at noon": NOON,
        "late": NOON + timedelta(seconds=1),
    }.items():
        sent[name] = api.submit(submitter=name)
        api.user.submit_batch([REQUEST | {"submitter": f"{name}, in a batch"}])
    api.work(lambda job: accepted(2))
    assert [name for _, name, _ in api.ranks()] == ["early", "early, in a batch"]
    late = api.user.get(sent["at noon"])
    assert (late.unranked, late.result.verdict, late.result.ranked, late.result.score) == (
        "late",
        "accepted",
        False,
        2,
    )
    api.rescored(lambda job: accepted(3), everything=True)
    assert [(name, speedup) for _, name, speedup in api.ranks()] == [("early", 3), ("early, in a batch", 3)]
    assert api.user.problem("mixed_gemm").state == "closed"
    assert (
        api.user.records("mixed_gemm").changes[-1].reason
        == "The deadline is 2030-03-01 12:00:00 UTC. Round one."
    )
    with pytest.raises(RequestRefused, match="accepted for ranking at 2030-03-01 11:59:59 UTC"):
        api.client.put_problem("mixed_gemm", closes_at="2030-03-01T11:59:30")


def test_waiting_for_the_database_makes_nobody_late(api, clock):
    api.client.put_problem("mixed_gemm", closes_at=NOON)
    with ThreadPoolExecutor(1) as pool:
        with api.service.database.write_transaction():
            sending = pool.submit(api.user.submit, REQUEST)
            eventually(lambda: api.service._submissions._task)
            clock[0] = NOON + timedelta(seconds=1)
        assert sending.result().unranked is None


def test_a_problem_opens_to_the_second_also_on_a_cached_page(api, clock):
    api.client.put_problem("contest", RELU, opens_at=NOON)
    clock[0] = NOON - INSTANT
    assert_refused(
        api.post("/v1/submissions", json=REQUEST | {"problem": "contest"}),
        404,
        "opens at 2030-03-01 12:00:00",
    )
    assert "/problems/contest" not in api.get("/").text
    clock[0] = NOON
    assert api.user.submit(REQUEST | {"problem": "contest"}).unranked is None
    eventually(lambda: "/problems/contest" in api.get("/").text)


@pytest.mark.parametrize("is_public", [False, True])
def test_the_operator_can_open_boards_and_statements_and_nothing_else(tmp_path, is_public):
    with started(tmp_path, token="common", maintainer_token="keeper", public_boards=is_public) as api:
        api.client.put_problem("secret", RELU, draft=True)
        sent = api.client.submit(REQUEST).id
        public = "/ /overall /boards/softmax /boards/softmax?format=csv /problems/softmax /v1/problems"
        public += " /v1/problems/softmax /v1/leaderboards /v1/leaderboards/softmax /v1/records/softmax"
        private = (
            f"/queue /submissions /submissions/{sent} /v1/submissions/{sent} /v1/export /v1/queue /metrics"
        )
        assert {api.get(path).status_code for path in public.split()} == {200 if is_public else 401}
        assert {api.get(path).status_code for path in private.split()} == {401}
        assert {
            api.post("/v1/submissions", json=REQUEST).status_code,
            api.delete("/v1/problems/softmax").status_code,
        } == {401}
        assert api.get("/v1/problems", headers=bearer("wrong")).status_code == 401
        assert api.get("/", headers=bearer("keeper")).text.count("/problems/secret") == 1
        assert "secret" not in api.get("/v1/problems").text
        assert "/problems/secret" not in api.get("/").text


CHEAT = "def f():\n    return answers\n"


def judged_reply(api, speedup, submitter, prose):
    result = WorkerResult(**dict(accepted(speedup)), extracted_code=CHEAT)
    return api.judged(result, submitter=submitter, source=f"{prose}\n```python\n{CHEAT}```")


@pytest.mark.postgres_too
def test_a_disqualification_covers_the_same_code_under_any_name_before_and_after(api):
    api.judged(accepted(1), submitter="honest")
    before = [api.judged(accepted(8), submitter="twin", source="\ufeff\n" + CHEAT.replace("\n", " \r\n"))]
    before += [judged_reply(api, 7, "model", "Here it is.")]
    cheat = api.judged(accepted(9), submitter="cheat", source=CHEAT)
    being_confirmed = api.submit(submitter="in flight", source=CHEAT)
    api.worker.answer(api.take(being_confirmed), accepted(20))
    api.client.disqualify(cheat, "It reads the answers.")
    api.work(lambda job: accepted(20 if job.submission_id == being_confirmed else 1))
    after = [
        api.judged(accepted(9), submitter="again", source=CHEAT),
        judged_reply(api, 9, "again", "Or so."),
    ]
    after += [
        api.judged(accepted(9), submitter="again", source=None, files={"k.py": CHEAT}, entry_point="k.py")
    ]
    assert api.ranks() == [(1, "honest", 1)]
    assert {api.user.get(one).disqualified for one in [*before, being_confirmed, *after]} == {
        "It reads the answers."
    }
    assert {one.submitter for one in api.user.records("mixed_gemm").changes} == {"cheat", "twin", "model"}
    elsewhere = api.judged(accepted(2), problem="softmax", source=CHEAT)
    assert api.user.get(elsewhere).disqualified is None

    api.client.reinstate(cheat, "It does not.")
    api.work(lambda job: accepted(20))
    api.judged(accepted(3), submitter="latest", source=CHEAT)
    assert len(api.ranks()) == 7


def test_a_repeat_from_the_cache_is_covered_too(api):
    api.worker.heartbeat(fingerprint="one")
    api.client.disqualify(api.judged(accepted(9), source=CHEAT), "No.")
    api.worker.heartbeat(fingerprint="one")
    reply = api.client.get(judged_reply(api, 9, "first", "Here."), source=True).source
    repeat = api.user.submit(REQUEST | {"source": reply, "submitter": "second"})
    assert (repeat.result.cached, repeat.disqualified, api.ranks()) == (True, "No.", [])


def test_reinstating_the_code_also_frees_the_reply_that_was_disqualified(api):
    plain = api.judged(accepted(2), submitter="plain", source=CHEAT)
    api.client.disqualify(judged_reply(api, 2, "model", "Here."), "No.")
    api.client.reinstate(plain, "Yes.")
    api.work(lambda job: accepted(2))
    assert api.user.get(judged_reply(api, 2, "model", "Here.")).disqualified is None


def test_a_ruling_can_be_limited_to_a_copy_or_spare_the_original(api):
    original, copy = (api.judged(accepted(2), submitter=name, source=CHEAT) for name in ("author", "copier"))
    api.client.disqualify(copy, "A copy.", only_this=True)
    assert api.ranks() == [(1, "author", 2)]
    api.client.disqualify(copy, "A copy.")
    assert api.ranks() == []
    api.client.reinstate(original, "It is the original.", only_this=True)
    api.judged(accepted(2), submitter="another copier", source=CHEAT)
    assert api.ranks() == [(1, "author", 2)]
