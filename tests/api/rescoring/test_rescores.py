"""Re-scores and replays: first with real kernels, then with the test acting as the worker."""

import contextlib
import json
import threading
from unittest import mock

import httpx
import pytest

from kerneljudge import Phases, RequestRefused
from kerneljudge.models.evaluations import Priority
from kerneljudge_api.rescoring import loop, publish, runs
from tests.api.rescoring.edited_problem import NEW, OLD, on_new_version, problem
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, accepted, assert_refused, refused, started
from tests.support.harness import NO_THIN_HEADERS, eventually, run_command, serving
from tests.support.kernels import own


@contextlib.contextmanager
def polling(url):
    """Polls the URL in the background, and yields the list of bodies seen, without consecutive repeats."""
    seen, stopping = [], threading.Event()

    def poll():
        with httpx.Client() as http:
            while not stopping.wait(0.002):
                if (body := http.get(url).json()) not in seen[-1:]:
                    seen.append(body)

    (thread := threading.Thread(target=poll)).start()
    try:
        eventually(lambda: seen)
        yield seen
    finally:
        stopping.set()
        thread.join()


@pytest.mark.slow
def test_a_tighter_tolerance_drops_the_leader_in_one_step_and_the_rollback_restores_it(tmp_path, folder):
    kernels = {"sloppy": own("return launch(x) + 1e-3"), "exact": own("time.sleep(0.1)\nreturn launch(x)")}
    with serving(tmp_path, KERNELJUDGE_PROBLEMS_DIR=str(folder), **NO_THIN_HEADERS) as (service, client):

        def command(*arguments):
            ran = run_command(*arguments, "--url", service.url)
            assert ran.returncode == 0, ran.stderr
            return ran.stdout

        ids = {
            name: client.evaluate(problem="mine", source=kernels[name], submitter=name).id for name in kernels
        }
        before = client.leaderboard("mine")
        assert [(entry.rank, entry.submitter) for entry in before.entries] == [(1, "sloppy"), (2, "exact")]
        (folder / "mine.py").write_text(problem(1e-6))
        assert "2 submissions again, in about" in command("rescore", "mine", "--outdated", "--dry-run")

        with polling(f"{service.url}/v1/leaderboards/mine") as seen:
            report = command("rescore", "--problem", "mine")
            after, (rescore,) = client.leaderboard("mine"), client.rescores()
            eventually(lambda: seen[-1]["problem_version"] == NEW)
            change = client.rescore(rescore.id).changes[0]
            assert client.get(ids["sloppy"]).result.verdict == "wrong_answer"
            assert "rolled_back" in command("rescores", "rollback", rescore.id)
            eventually(lambda: seen[-1]["problem_version"] == OLD)

        assert [(entry.rank, entry.submitter, entry.confirmed) for entry in after.entries] == [
            (1, "exact", True)
        ]
        assert (change.submission_id, change.before.verdict, change.after.verdict) == (
            ids["sloppy"],
            "accepted",
            "wrong_answer",
        )
        assert "1e-06" in change.reason
        assert (
            f"by sloppy: accepted at {change.before.speedup:.3g}x -> wrong_answer. {change.reason[:60]}"
            in report
        )
        states = [board["entries"] for board in seen]
        old, new = (board.model_dump(mode="json")["entries"] for board in (before, after))
        assert [state for at, state in enumerate(states) if state not in states[at - 1 : at]] == [
            old,
            new,
            old,
        ]
        assert client.get(ids["sloppy"]).result.verdict == "accepted"

        # The message has an element's index and value, which only the same inputs give again.
        replayed = json.loads(command("replay", change.after.evaluation_id, "--json"))
        assert replayed["result"]["message"] == change.reason
        assert (
            client.replay(ids["sloppy"], wait_s=120).result.verdict == "accepted"
        )  # It runs on the earlier version.


@pytest.mark.postgres_too
def test_a_review_shows_what_would_change_and_live_results_do_not_show_early(edited):
    api, client = edited, edited.client
    rescore = client.start_rescore(problem="mine", review=True)
    api.judged(accepted(1.5, problem_version=NEW), problem="mine", submitter="live")
    report = api.finish(rescore.id, on_new_version)
    assert (report.status, report.total, report.finished, report.counts) == (
        "review",
        3,
        3,
        {"verdict": 1, "same": 2},
    )
    assert [(one.submitter, one.reason) for one in report.changes] == [("a", "Too far off.")]
    assert [(one.submitter, one.before, one.after) for one in report.ranks] == [
        ("a", 1, None),
        ("b", 2, 1),
        ("live", None, 2),
    ]
    old = [(1, "a", 3), (2, "b", 2), (3, "c", 1)]
    assert (api.ranks("mine"), client.leaderboard("mine").outdated) == (old, True)
    assert [client.publish_rescore(rescore.id).status for _ in range(2)] == ["done", "done"]
    assert api.ranks("mine") == [(1, "b", 2), (2, "live", 1.5), (3, "c", 1)]
    assert (api.ranks("mine", version=OLD), client.leaderboard("mine").outdated) == (old, False)
    assert [one.submitter for one in client.submissions(verdict="wrong_answer")] == ["a"]
    client.roll_back_rescore(rescore.id)
    assert (api.ranks("mine"), api.ranks("mine", version=NEW)) == (old, [(1, "live", 1.5)])
    assert list(client.submissions(verdict="wrong_answer")) == []


@pytest.mark.parametrize("verdict", ["system_error", "problem_error", "unsupported"])
def test_a_null_score_never_replaces_a_real_one(edited, verdict):
    before = edited.ranks("mine")
    report = edited.rescored(
        lambda job: refused(verdict, version=NEW) if job.request.submitter == "b" else on_new_version(job),
        problem="mine",
    )
    assert (report.status, report.boards_kept, report.counts["kept"]) == ("done", ["mine"], 1)
    assert (edited.ranks("mine"), next(edited.client.submissions(submitter="b")).result.score) == (before, 2)
    assert edited.rescored(on_new_version, outdated=True).total == 1
    assert edited.ranks("mine") == [(1, "b", 2), (2, "c", 1)]


@pytest.mark.postgres_too
def test_on_the_same_version_old_results_are_kept_and_rollbacks_go_in_order(api):
    first = api.judged(accepted(2), submitter="a")
    api.judged(accepted(1.5), submitter="b")
    etag = api.get("/v1/leaderboards/mixed_gemm").headers["ETag"]
    speedups = iter([1, 1.4, 1.3])  # The new leader's second measurement is the last.
    one = api.rescored(lambda job: accepted(next(speedups)), problem="mixed_gemm")
    assert (api.ranks(), one.counts) == ([(1, "b", 1.3), (2, "a", 1)], {"score": 2})
    assert [change.after.speedup for change in api.client.rescore(one.id, offset=1).changes] == [1.3]
    two = api.rescored(lambda job: refused("unsupported"), submitter="a")
    three = api.rescored(lambda job: refused(), submitter="a")
    assert api.ranks() == [(1, "b", 1.3)]
    assert [(e.rescore_id, e.result.score) for e in api.client.history(first).evaluations] == [
        *[(None, 2)] * 2,
        (one.id, 1),
        (two.id, None),
        (three.id, 0),
    ]
    with pytest.raises(RequestRefused, match=f"{three.id} has changed mixed_gemm"):
        api.client.roll_back_rescore(one.id)
    for rescore in (three, one):
        api.client.roll_back_rescore(rescore.id)
    assert api.get("/v1/leaderboards/mixed_gemm").headers["ETag"] == etag


def test_other_hardware_gets_its_own_board(api):
    api.judged(accepted(2), submitter="a")
    assert_refused(
        api.post("/v1/rescores", json={"hardware": "h100", "on_hardware": "h200"}), 409, "No connected worker"
    )
    FakeWorker(api, hardware="NVIDIA H200").heartbeat()
    api.rescored(
        lambda job: accepted(3, "NVIDIA H200") if "200" in job.request.hardware else WRONG,
        hardware="h100",
        on_hardware="h200",
    )
    assert (api.ranks(hardware="h100"), api.ranks(hardware="h200")) == ([(1, "a", 2)], [(1, "a", 3)])


@pytest.mark.postgres_too
def test_a_dry_run_counts_and_estimates_and_changes_nothing(edited):
    timed = WRONG.model_copy(update={"phases": Phases(queue_s=99, build_s=1, verify_s=2, time_s=3)})
    for _ in range(2):
        edited.judged(timed, submitter="timed")
    edited.submit(submitter="timed")
    dry = edited.client.start_rescore(submitter="timed", dry_run=True)
    assert (dry.id, dry.status, dry.total, dry.estimated_s) == (None, "dry_run", 2, 12)
    assert edited.client.start_rescore(problem="mine", outdated=True, dry_run=True).total == 3
    assert (edited.client.rescores(), edited.client.problem("mine").version) == ([], OLD)


def test_a_rescore_runs_behind_live_work_in_windows_and_survives_a_restart(tmp_path, database, monkeypatch):
    monkeypatch.setattr(runs, "WINDOW", 2)
    with started(tmp_path) as api:
        api.client.submit_batch([REQUEST | {"submitter": "old"}] * 7)
        seeds = {job.seed for job in api.work(lambda job: WRONG)}
        rescore = api.client.start_rescore(verdict="wrong_answer")
        eventually(lambda: api.client.queue().waiting["rescore"])
        api.submit(submitter="live")
        live, again = api.work(lambda job: WRONG, most=2)
        assert (live.request.submitter, again.request.submitter, again.seed in seeds) == (
            "live",
            "old",
            False,
        )
    with started(tmp_path) as api:
        report = api.finish(rescore.id, lambda job: refused("timeout"))
        assert (report.status, report.total, report.counts) == ("done", 7, {"verdict": 6, "same": 1})


def test_a_disqualification_outlasts_a_rescore(api):
    api.client.disqualify(api.judged(accepted(2)), "no")
    assert api.rescored(lambda job: accepted(3), everything=True).counts == {"score": 1}
    assert api.ranks() == []


def test_a_bad_or_repeated_request_starts_nothing(edited, folder):
    def post(body, **options):
        return edited.post("/v1/rescores", json=body, **options)

    assert_refused(post({}), 422, "give a filter")
    assert_refused(post({"problem": "mien"}), 404, "Did you mean 'mine'?")
    assert_refused(post({"problem": "mine", "dryrun": True}), 422, "Did you mean 'dry_run'?")
    assert (
        len({post({"problem": "mine"}, headers={"Idempotency-Key": "k"}).json()["id"] for _ in range(2)}) == 1
    )
    (folder / "mine.py").write_text("def (")
    assert_refused(post({"problem": "mine"}), 400, "Problem mine, line 1")
    assert len(edited.client.rescores()) == 1


def test_a_replay_has_the_seed_that_reached_the_result_and_changes_nothing(api):
    api.worker.heartbeat(fingerprint="one")
    api.submit()
    (first,) = api.work(lambda job: refused())
    api.worker.heartbeat(fingerprint="one")
    cached = api.client.submit(REQUEST).id
    for evaluation_id in (first.id, cached):
        replay = api.client.replay(evaluation_id)
        (job,) = api.work(lambda job: accepted(2))
        assert (job.id, job.seed) == (replay.id, first.seed)
        assert api.client.evaluation(replay.id).result.verdict == "accepted"
        assert (api.client.get(evaluation_id).result.verdict, api.ranks()) == ("wrong_answer", [])
        assert first.seed not in api.get(f"/v1/submissions/{evaluation_id}/history").text


def test_a_slot_that_is_kept_for_live_work_takes_no_rescore(api):
    api.judged(WRONG)
    api.client.start_rescore(everything=True)
    eventually(lambda: api.client.queue().waiting["rescore"])
    assert api.worker.take(lowest=Priority.BATCH.value) is None
    assert api.worker.take(lowest=Priority.RESCORE.value).priority is Priority.RESCORE


@pytest.mark.postgres_too
@pytest.mark.parametrize("meanwhile", ["a new entry", "a ruling"])
def test_what_happens_while_the_new_boards_are_computed_is_on_them(api, monkeypatch, meanwhile):
    ids = [
        api.judged(accepted(speedup), submitter=name, source=name) for name, speedup in [("a", 3), ("b", 2)]
    ]
    rescore = api.rescored(
        lambda job: accepted({"a": 4, "b": 1}[job.request.submitter]), everything=True, review=True
    )
    compute = publish.boards_after

    def compute_and_then_change(*arguments, **options):
        boards = compute(*arguments, **options)
        if meanwhile == "a ruling":
            api.client.disqualify(ids[0], "It cheats.")
        else:  # It is no improvement on the old board, but it is one on the new.
            api.judged(accepted(1.5), submitter="b", source="later")
        return boards

    monkeypatch.setattr(publish, "boards_after", compute_and_then_change)
    api.client.publish_rescore(rescore.id)
    assert api.ranks() == ([(1, "b", 1)] if meanwhile == "a ruling" else [(1, "a", 4), (2, "b", 1.5)])


@pytest.mark.postgres_too
def test_publishing_takes_short_steps_and_goes_on_after_a_restart(tmp_path, database, monkeypatch):
    monkeypatch.setattr(publish, "_SUBMISSIONS_PER_STEP", 2)
    with started(tmp_path) as api, mock.patch.object(loop, "_apply", mock.AsyncMock()):
        ids = [api.judged(WRONG) for _ in range(5)]
        rescore = api.rescored(lambda job: accepted(2), everything=True, review=True).id
        assert (api.client.publish_rescore(rescore).status, api.ranks()) == ("running", [(1, "anonymous", 2)])
        assert [api.client.get(one).result.is_accepted for one in ids] == [True] * 2 + [False] * 3
        api.submit()
    with started(tmp_path) as api:
        assert api.client.rescore(rescore, wait_s=60).status == "done"
        assert [api.client.get(one).result.is_accepted for one in ids] == [True] * 5
        api.client.roll_back_rescore(rescore)
        assert ([api.client.get(one).result.is_accepted for one in ids], api.ranks()) == ([False] * 5, [])
