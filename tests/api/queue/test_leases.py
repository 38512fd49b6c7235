"""Who may answer for a job, and what becomes of one whose worker dies."""

import time
from datetime import timedelta

import pytest
from sqlalchemy import update

from kerneljudge_api.db.schema import evaluations, workers
from kerneljudge_api.db.transactions import now
from tests.support.api_harness import WRONG, Hand, accepted, started
from tests.support.harness import eventually


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, maintainer_token="keeper") as api:
        yield api


def let_leases_end(api, *, are_workers_alive=False):
    """As if their time had passed."""
    long_ago = now() - timedelta(hours=1)

    def have_ended():
        with api.desk.record.writing() as db:
            db.execute(
                update(evaluations).where(evaluations.c.status == "running").values(lease_until=long_ago)
            )
            db.execute(
                update(workers).values(seen_at=now() if are_workers_alive else long_ago - timedelta(hours=1))
            )
        return not api.client.queue().running

    eventually(have_ended)


def test_only_the_holder_can_renew_fail_or_answer(api):
    keys = [api.client.create_key(name, role="worker").secret for name in ("one", "other")]
    holder, others = (
        Hand(api, "a", key=keys[0]),
        [Hand(api, "b", key=keys[0]), Hand(api, "a", key=keys[1]), Hand(api, "a")],
    )
    sent, job = api.submit(), holder.take()
    for other in others:
        assert (other.beat(job), other.fail(job), other.answer(job, accepted(9))) == ([sent], False, False)
    assert (holder.beat(job), holder.answer(job, WRONG), holder.answer(job, accepted(9))) == ([], True, False)
    assert api.shown(sent)["result"]["verdict"] == "wrong_answer"


def test_a_late_answer_changes_nothing(api):
    sent, hand = api.submit(), Hand(api)
    late = hand.take()
    let_leases_end(api)
    assert (hand.beat(late), hand.answer(late, accepted(9))) == ([sent], False)
    again = hand.take()
    assert (hand.answer(late, accepted(9)), hand.answer(again, WRONG)) == (False, True)
    done = api.shown(sent)
    assert (hand.answer(late, accepted(9)), api.shown(sent), api.ranks()) == (False, done, [])


def test_a_job_that_keeps_killing_workers_ends_and_takes_no_neighbour_with_it(api):
    killer, neighbours, deaths = api.submit(), [api.submit(), api.submit()], 0
    while jobs := list(iter((hand := Hand(api, f"life-{deaths}")).take, None)):
        if any(job.id == killer for job in jobs):
            deaths += 1
            let_leases_end(api)
        else:
            assert all(hand.answer(job, WRONG) for job in jobs)
    result = api.shown(killer)["result"]
    assert (deaths, result["verdict"], result["score"]) == (4, "system_error", None)
    assert [api.shown(one)["result"]["verdict"] for one in neighbours] == ["wrong_answer"] * 2


def test_a_job_that_never_reached_its_worker_is_not_blamed(api):
    sent, hand = api.submit(), Hand(api)
    for _ in range(4):
        assert (hand.take().id, hand.beat()) == (sent, [])
        let_leases_end(api, are_workers_alive=True)
    assert hand.answer(hand.take(), WRONG)


def test_one_that_is_handed_back_without_end_does_end(api):
    sent, hand = api.submit(), Hand(api)
    assert sum(hand.fail(job, handed_back=True) for job in iter(hand.take, None)) == 20
    assert api.shown(sent)["result"]["verdict"] == "system_error"


def test_the_time_in_which_the_api_was_away_ends_no_lease(tmp_path, database):
    with started(tmp_path, lease_s=1) as api:
        api.submit()
        job = Hand(api).take()
    time.sleep(1)
    with started(tmp_path) as api:
        assert (api.shown(job.id, wait=0.3)["status"], Hand(api).answer(job, WRONG)) == ("running", True)
