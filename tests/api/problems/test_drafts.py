"""A draft, and a problem that has not opened, are seen and tried only by maintainers."""

import pytest

from tests.support.api_harness import REQUEST, WRONG, accepted, assert_refused, bearer
from tests.support.kernels import RELU

SECRET_TEXT = f'"""A canary."""\n{RELU}'


def users_view(api, *paths):
    everywhere = (
        "/ /?search=can /overall /queue /submissions /submissions?submitter=TESTER /metrics /v1/problems"
    )
    everywhere += " /v1/queue /v1/export /v1/submissions /v1/leaderboards /v1/problems/unreleasd"
    return "".join(api.get(path).text for path in [*everywhere.split(), *paths]).lower()


@pytest.mark.parametrize("fields", [{"draft": True}, {"opens_at": "2999-01-01"}], ids=["draft", "not open"])
@pytest.mark.postgres_too
def test_it_and_its_trials_stay_hidden_through_any_rescore_and_are_never_ranked(api, fields):
    version = api.client.put_problem("unreleased", SECRET_TEXT, **fields).version
    trial = {"problem": "unreleased", "source": "x = 1", "submitter": "tester"}
    done, batch = api.client.submit(trial).id, api.client.submit_batch([trial]).id
    api.work(lambda job: accepted(5, problem_version=version))
    api.judged(WRONG)
    for filters in ({"problem": "mixed_gemm"}, {"everything": True}, {"problem": "unreleased"}):
        api.rescored(
            lambda job: accepted(5, problem_version=version) if job.problem_source == SECRET_TEXT else WRONG,
            **filters,
        )
    running, queued = (api.client.submit(trial).id for _ in range(2))
    api.take(running)
    of_trials = [f"/v1/submissions/{done}{end}" for end in ("", "?source=true", "/history")]
    of_trials += [f"/submissions/{queued}", f"/v1/evaluations/{done}"]
    of_problem = [
        f"{start}/unreleased"
        for start in "/problems /boards /v1/problems /v1/leaderboards /v1/records".split()
    ]
    assert {api.get(path).status_code for path in of_trials + of_problem} == {404}
    assert {api.get(path, headers=bearer("keeper")).status_code for path in of_trials + of_problem} == {200}
    assert api.delete(f"/v1/submissions/{queued}").status_code == 404
    seen = users_view(api, f"/v1/batches/{batch}", f"/v1/submissions?batch={batch}")
    assert [word for word in ("unreleased", "canary", version, done, queued) if word in seen] == []
    cause = "There is no problem named" if "draft" in fields else "opens at 2999-01-01 00:00:00 UTC"
    assert_refused(api.post("/v1/submissions", json=trial), 404, cause)
    assert cause in api.user.submit_batch([trial]).results[0].error

    api.client.put_problem("unreleased", version=version, opens_at=None)
    assert "canary" in api.user.problem("unreleased").statement
    assert (api.user.leaderboard("unreleased").total, api.get(of_trials[0]).status_code) == (0, 404)


def test_a_draft_of_a_live_problem_changes_nothing_for_users(api):
    live = api.user.problem("mixed_gemm")
    draft = api.client.put_problem("mixed_gemm", SECRET_TEXT, draft=True).version
    assert (api.user.problem("mixed_gemm"), api.client.problem("mixed_gemm").draft_version) == (live, draft)
    assert_refused(
        api.post("/v1/submissions", json=REQUEST | {"problem_version": draft}), 404, "has no version"
    )
    assert api.get(f"/v1/problems/mixed_gemm?version={draft}").status_code == 404
    trial = api.client.submit(REQUEST | {"problem_version": draft})
    api.submit()
    jobs = api.work(lambda job: accepted(2, problem_version=job.problem_version))
    assert (trial.unranked, [job.problem_source == SECRET_TEXT for job in jobs]) == (
        "trial",
        [True, False, False],
    )
    api.client.disqualify(trial.id, "A canary.", only_this=True)
    seen = users_view(api, "/boards/mixed_gemm", "/problems/mixed_gemm", "/v1/records/mixed_gemm")
    assert ("canary" in seen, draft in seen) == (False, False)
    api.client.retire_problem("mixed_gemm", draft=True)
    assert (api.client.problem("mixed_gemm").draft_version, api.user.problem("mixed_gemm")) == (None, live)


def test_a_text_that_was_replaced_before_the_opening_stays_hidden(api):
    first = api.client.put_problem("contest", SECRET_TEXT, opens_at="2999-01-01").version
    second = api.client.put_problem("contest", RELU).version
    assert api.client.problem("contest").state == "scheduled"
    api.client.put_problem("contest", opens_at=None)
    assert [one.version for one in api.user.problem("contest").versions] == [second]
    assert api.get(f"/v1/problems/contest?version={first}").status_code == 404
