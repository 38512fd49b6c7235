"""What a prune deletes, and what it never does."""

import json
import random

import pytest
from sqlalchemy import func, select

from kerneljudge import Client, RequestRefused
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_api.db.schema import metadata, texts
from kerneljudge_api.pruning import pruner
from tests.support.api_harness import REQUEST, WRONG, accepted, assert_refused, refused, started
from tests.support.harness import eventually, run_command
from tests.support.kernels import RELU

pytestmark = pytest.mark.postgres_too


@pytest.fixture
def api(tmp_path, database, monkeypatch):
    monkeypatch.setattr(pruner, "_SUBMISSIONS_PER_STEP", 3)
    monkeypatch.setattr(pruner, "_SECONDS_PER_CALL", 0)
    with started(tmp_path, maintainer_token="keeper") as api:
        api.headers["Authorization"] = "Bearer keeper"
        yield api


def stored(api):
    return {one.id for one in api.client.submissions()}


def row_counts(api):
    with api.service.database.engine.connect() as db:
        return {
            name: db.scalar(select(func.count()).select_from(table))
            for name, table in metadata.tables.items()
        }


def test_sixteen_samples_store_their_reference_once_and_it_goes_with_the_last(api):
    empty, reference = row_counts(api), RELU + "# é " * 4000 + "# a mark"
    samples = [{"reference": reference, "source": f"x = {n}", "tags": [f"t{n % 2}"]} for n in range(16)]
    api.client.submit_batch(samples[:8])
    for sample in samples[8:]:
        api.client.submit(sample)
    jobs = api.work(lambda job: WorkerResult(**dict(WRONG), extracted_code="y = 1"))
    assert [job.request.reference for job in jobs] == [reference] * 16
    with api.service.database.engine.connect() as db:
        contents = db.scalars(select(texts.c.content)).all()
        others = repr(
            [db.execute(select(table)).all() for table in metadata.tables.values() if table is not texts]
        )
    assert (contents.count(reference.encode()), len(contents)) == (1, 18)
    assert "a mark" not in others
    assert api.client.prune(tag="t0").deleted == 8
    left = list(api.client.submissions(source=True))
    assert {(one.request["reference"], one.code) for one in left} == {(reference, "y = 1")}
    assert api.client.prune(tag="t1").deleted == 8
    assert row_counts(api) == empty | {"actions": 2}


def test_filters_combine_and_a_dry_run_only_counts(api):
    ids = {}
    for team in ("lab", "Lab", "lab2"):
        with Client(api.url, api.client.create_key(f"of {team}", team=team).secret) as member:
            ids |= {(team, tag): member.submit(REQUEST | {"tags": [tag]}).id for tag in "ab"}
    ids["", "a"] = api.submit(tags=["a"])
    api.work(lambda job: WRONG)
    for filters, count in [
        ({"older_than_days": 1}, 0),
        ({"older_than_days": 0}, 7),
        ({"tag": "a"}, 4),
        ({"team": ""}, 1),
    ]:
        assert api.client.prune(**filters, dry_run=True).deleted == count
    assert (stored(api), "prune" in api.get("/v1/actions").text) == (set(ids.values()), False)
    assert api.client.prune(team="lab", tag="a").deleted == 1
    assert stored(api) == set(ids.values()) - {ids["lab", "a"]}
    assert_refused(api.get(f"/v1/submissions/{ids['lab', 'a']}"), 404, "no submission")
    assert_refused(api.post("/v1/prune", json={"dry_run": True}), 422, "by its age, its tag or its team")
    assert api.client.actions().items[0].action == "prune"


def test_what_is_unfinished_or_has_a_ruling_stays(api):
    plain, ruled, replayed = (api.judged(WRONG, source=name) for name in "abc")
    api.client.disqualify(ruled, "It cheats.")
    batch = api.client.submit_batch([REQUEST] * 2).id
    api.work(lambda job: WRONG, most=1)
    api.client.replay(replayed)
    before = stored(api) | {api.submit()}
    report = api.client.prune(older_than_days=0)
    assert (report.deleted, report.kept, stored(api)) == (1, 3, before - {plain})
    api.work(lambda job: WRONG)
    assert (api.client.prune(older_than_days=0).deleted, stored(api)) == (4, {ruled})
    with pytest.raises(RequestRefused, match="no batch"):
        api.client.batch(batch)


def test_the_next_best_still_takes_the_place_of_an_entry_that_is_disqualified(api):
    speedups = [("honest", 2), ("cheat", 9), ("cheat", 9), ("better", 3), ("worse", 1)]
    ids = [api.judged(accepted(speedup), source=source) for source, speedup in speedups]
    api.client.prune(older_than_days=0)
    assert stored(api) == {ids[0], ids[1], ids[3]}
    api.client.disqualify(ids[1], "It cheats.")
    assert api.ranks() == [(1, "anonymous", 3)]


def test_boards_are_unchanged_and_each_rollback_gives_what_it_would_have(tmp_path):
    def history(api, *, prunes):
        def answer(step):
            return lambda job: accepted(random.Random(f"{step} {job.request.source}").uniform(1, 9))

        rescores, boards = [], []
        for step in range(3):
            api.client.submit_batch(
                [REQUEST | {"source": f"{step} {n}", "submitter": "ab"[n % 2]} for n in range(12)]
            )
            api.work(answer(step))
            rescores += [api.rescored(answer(step + 1), everything=True).id] if step < 2 else []
        before = api.client.leaderboard("mixed_gemm"), api.client.records("mixed_gemm")
        assert not prunes or api.client.prune(older_than_days=0).deleted > 5
        assert (api.client.leaderboard("mixed_gemm"), api.client.records("mixed_gemm")) == before
        for rescore in reversed(rescores):
            api.client.roll_back_rescore(rescore)
            boards.append((api.ranks(), [one.speedup for one in api.client.records("mixed_gemm").records]))
        return boards

    with started(tmp_path / "whole") as whole, started(tmp_path / "pruned") as pruned:
        assert history(pruned, prunes=True) == history(whole, prunes=False)


def test_nothing_that_an_unpublished_rescore_may_need_is_deleted(api):
    ids = [
        api.judged(result, source=str(n))
        for n, result in enumerate([accepted(3), accepted(2), accepted(1), WRONG])
    ]
    unselected = api.judged(WRONG, submitter="other")
    rescore = api.rescored(
        lambda job: accepted(int(job.request.source) + 1), submitter="anonymous", review=True
    )
    assert (api.client.prune(older_than_days=0).deleted, unselected in stored(api)) == (1, False)
    api.client.publish_rescore(rescore.id)
    assert api.client.leaderboard("mixed_gemm").entries[0].submission_id == ids[3]


def test_a_repeat_can_be_replayed_without_its_original_and_an_overturned_result_hides_older_ones(api):
    api.worker.heartbeat(fingerprint="one")
    original = api.take(api.submit(tags=["old"]))
    api.worker.answer(original, refused())
    repeat = api.client.submit(REQUEST).id
    api.client.prune(tag="old")
    api.client.replay(repeat)
    assert [job.seed for job in api.work(lambda job: WRONG)] == [original.seed]

    api.judged(refused(), source="twice")
    api.judged(refused(), source="twice", fresh=True, tags=["overturned"])
    api.rescored(lambda job: refused("timeout"), tag="overturned")
    assert api.client.prune(tag="overturned").deleted == 1
    assert api.client.submit(REQUEST | {"source": "twice"}).status == "queued"


def test_a_schedule_prunes_only_if_it_is_set(tmp_path, database):
    with started(tmp_path) as api:
        entry, _ = api.judged(accepted(2)), api.judged(WRONG)
    with started(tmp_path) as api:
        assert len(stored(api)) == 2
    with started(tmp_path, prune_after_days=1e-9) as api:
        eventually(lambda: stored(api) == {entry})


def test_the_command_says_what_it_did(tmp_path):
    with started(tmp_path) as api:
        for result in (accepted(2), WRONG):
            api.judged(result, tags=["run"])
        assert "Say what to delete" in run_command("prune", "--url", api.url).stderr
        ran = run_command("prune", "--tag", "run", "--dry-run", "--url", api.url)
        assert ran.stdout == "Would delete 1 submission, and keep 1 that match but are still needed.\n"
        ran = run_command("prune", "--older-than-days", "0", "--json", "--url", api.url)
        assert json.loads(ran.stdout) == {"deleted": 1, "kept": 1, "next": None}
