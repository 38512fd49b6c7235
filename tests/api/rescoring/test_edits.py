"""How a re-score changes the versions of its own problems, and of no others."""

import pytest

from kerneljudge import RequestRefused
from tests.api.rescoring.edited_problem import NEW, OLD, on_new_version, problem
from tests.support.api_harness import WRONG, accepted, assert_refused, started
from tests.support.harness import eventually
from tests.support.kernels import RELU

BOARD = ["/v1/leaderboards/mine", "/v1/records/mine", "/boards/mine", "/v1/leaderboards", "/"]


def views(api):
    return [api.get(path).raise_for_status().text for path in BOARD]


def edit_by(api, folder, way):
    """The fixture has edited the file. A push makes the same edit with the file left as it was."""
    if way == "push":
        (folder / "mine.py").write_text(problem(1e-2))
        api.client.put_problem("mine", problem(1e-6))


@pytest.mark.parametrize("way", ["file", "push"])
@pytest.mark.postgres_too
def test_a_cancelled_rescore_leaves_no_trace_on_the_board(edited, folder, way):
    before, client = views(edited), edited.client
    edit_by(edited, folder, way)
    rescore = client.start_rescore(problem="mine", reason="Too loose.")
    assert [(one.problem, one.before, one.after) for one in rescore.versions] == [("mine", OLD, NEW)]
    (job,) = eventually(lambda: edited.work(on_new_version, most=1))
    assert (job.problem_source, client.problem("mine").version) == (problem(1e-6), NEW)
    assert (client.cancel_rescore(rescore.id).status, edited.work(on_new_version)) == ("cancelled", [])
    assert (views(edited), client.problem("mine").version) == (before, OLD)
    assert list(client.submissions(verdict="wrong_answer")) == []
    later = edited.submit(problem="mine")
    assert edited.take(later).problem_source == problem(1e-2)
    client.cancel(later)
    for action in ("publish", "rollback"):
        assert_refused(edited.post(f"/v1/rescores/{rescore.id}/{action}"), 409, "is cancelled")
    client.put_problem("mine", version=NEW)
    client.cancel_rescore(rescore.id)  # A repeat undoes nothing more.
    assert client.problem("mine").version == NEW


@pytest.mark.parametrize("way", ["file", "push"])
def test_a_rollback_restores_the_version_for_good_and_the_board_lists_both_steps(
    edited, tmp_path, folder, way
):
    edit_by(edited, folder, way)
    rescore = edited.rescored(on_new_version, problem="mine", reason="Too loose.")
    edited.client.roll_back_rescore(rescore.id, "Too tight.")
    assert [(one.kind, one.reason, one.problem_version) for one in edited.client.records("mine").changes] == [
        ("rolled_back", "Too tight.", OLD),
        ("rescored", "Too loose.", None),
        ("new_version", "Too loose." * (way == "file"), NEW),
    ]
    edited.stop()
    with started(tmp_path, problems_dir=folder) as restarted:
        assert restarted.client.problem("mine").version == OLD
        restarted.judged(accepted(0.5, problem_version=OLD), problem="mine", submitter="d")
        assert [name for _, name, _ in restarted.ranks("mine")] == ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    "filters",
    [{"problem": "mixed_gemm"}, {"submitter": "a"}, {"stale": True}, {"everything": True, "tag": "x"}],
)
def test_an_unrelated_rescore_releases_no_file_and_no_draft(edited, folder, filters):
    (folder / "unreleased.py").write_text(RELU)
    (folder / "broken.py").write_text("def (")
    edited.client.put_problem("secret", RELU, draft=True)
    edited.judged(WRONG, tags=["x"])
    assert edited.rescored(lambda job: WRONG, **filters).total
    states = {one.name: (one.state, one.version) for one in edited.client.problems()}
    assert (states["mine"], states["secret"][0], "unreleased" in states) == (("open", OLD), "draft", False)


def test_a_broken_file_stops_only_its_own_problem(tmp_path, folder):
    (folder / "other.py").write_text(RELU)
    with started(tmp_path, problems_dir=folder) as api:
        api.judged(accepted(2, problem_version=OLD), problem="mine", submitter="b")
        (folder / "mine.py").write_text(problem(1e-6))
        (folder / "other.py").write_text("def (")
        rescore = api.rescored(on_new_version, outdated=True)
        assert (rescore.status, api.client.leaderboard("mine").problem_version) == ("done", NEW)
        assert [fault[:21] for fault in rescore.ignored_files] == ["Problem other, line 1"]


def test_a_rescore_says_that_a_push_overrides_an_edited_file(edited):
    pushed = edited.client.put_problem("mine", problem(1e-4))
    rescore = edited.client.start_rescore(problem="mine")
    assert rescore.ignored_files == ["The file of mine has changed, but a maintainer's push overrides it."]
    assert edited.client.problem("mine").version == pushed.version


def test_a_submission_that_was_queued_keeps_its_version_and_then_joins_the_new_board(edited):
    queued = edited.submit(problem="mine", submitter="queued")
    rescore = edited.client.start_rescore(problem="mine")
    sources = []

    def answer(job):
        if job.submission_id != queued:
            return on_new_version(job)
        sources.append(job.problem_source)
        return accepted(1.5, problem_version=job.problem_version)

    assert (rescore.total, edited.finish(rescore.id, answer).total) == (3, 4)
    assert sources == [problem(1e-2), problem(1e-6)]
    assert edited.ranks("mine") == [(1, "b", 2), (2, "queued", 1.5), (3, "c", 1)]


def test_an_edit_belongs_to_one_rescore_and_a_later_push_outlasts_it(edited, folder):
    client = edited.client
    first, second = (client.start_rescore(problem="mine") for _ in range(2))
    client.cancel_rescore(second.id)
    assert (second.versions, client.problem("mine").version) == ([], NEW)
    (folder / "mine.py").write_text(problem(1e-4))
    with pytest.raises(RequestRefused, match=f"{first.id} is of an earlier edit"):
        client.start_rescore(problem="mine")
    pushed = client.put_problem("mine", problem(1e-5))
    client.cancel_rescore(first.id)
    assert client.problem("mine").version == pushed.version
