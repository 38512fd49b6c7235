"""Leaderboards. The test acts as the worker."""

import csv
import io
import random

import pytest

from kerneljudge import Result, Verdict
from kerneljudge.version import EVALUATOR_VERSION
from kerneljudge_api.boards import standings
from kerneljudge_api.boards.ranking import Board
from tests.support.api_harness import VERSIONS, WRONG, accepted, on, refused, started

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def api(tmp_path):
    with started(tmp_path) as api:
        yield api


def test_a_board_has_each_submitters_best_for_one_version_and_hardware(api):
    best = api.judged(accepted(9), submitter="a")
    api.judged(accepted(2), submitter="a")
    api.judged(accepted(2.5), submitter="b")
    api.judged(accepted(12), submitter="c")
    api.judged(accepted(50, "NVIDIA A100"), submitter="b")
    api.judged(accepted(60, ranked=False), submitter="unranked")
    api.judged(accepted(70, problem_version="older"), submitter="outdated")
    api.judged(WRONG, submitter="wrong")
    board = api.get("/v1/leaderboards/mixed_gemm").json()
    assert (board["hardware"], board["available_hardware"]) == ("NVIDIA H100", ["NVIDIA H100", "NVIDIA A100"])
    assert [(e["rank"], e["submitter"], e["score"]) for e in board["entries"]] == [
        (1, "c", 3),
        (2, "a", 3),
        (3, "b", 2.5),
    ]
    assert board["entries"][1]["submission_id"] == best
    assert [e["speedup"] for e in api.get("/v1/leaderboards/mixed_gemm?hardware=a100").json()["entries"]] == [
        50
    ]
    assert api.get("/v1/leaderboards/mixed_gemm?hardware=B200").json()["entries"] == []
    assert api.get("/v1/leaderboards/conv_relu_bias").json()["entries"] == []


@pytest.mark.postgres_too
def test_an_old_entry_is_marked_until_a_rescore_has_given_it_its_true_place(api):
    def marks():
        return [
            (entry.submitter, entry.awaits_rescore) for entry in api.client.leaderboard("mixed_gemm").entries
        ]

    new = {"environment": on("NVIDIA H100", evaluator=EVALUATOR_VERSION), "timing_verified": True}
    old = {"environment": on("NVIDIA H100", evaluator="earlier"), "timing_verified": False}
    api.judged(accepted(2.8, **old), submitter="forger")
    api.judged(accepted(2, **new), submitter="honest")
    assert marks() == [("forger", True), ("honest", False)]
    assert "Awaits a re-score" in api.get("/boards/mixed_gemm").text
    api.rescored(lambda job: accepted(1.2 if job.request.submitter == "forger" else 2, **new), stale=True)
    assert marks() == [("honest", False), ("forger", False)]
    assert "Awaits a re-score" not in api.get("/boards/mixed_gemm").text


def test_a_board_that_has_not_changed_gives_304(api):
    known = {"If-None-Match": api.get("/v1/leaderboards/mixed_gemm").headers["ETag"]}
    assert api.get("/v1/leaderboards/mixed_gemm", headers=known).status_code == 304
    api.judged(accepted(2))
    assert api.get("/v1/leaderboards/mixed_gemm", headers=known).status_code == 200


def test_entries_that_cannot_be_told_apart_tie_and_ties_do_not_chain(api):
    for name, speedup in {"a": 2.0, "b": 1.94, "c": 1.88, "d": 1.0}.items():
        api.judged(accepted(speedup, uncertainty=0.02), submitter=name)
    assert [rank for rank, _, _ in api.ranks()] == [1, 1, 3, 4]
    entries = api.client.leaderboard("mixed_gemm").entries
    assert entries[0].speedup_interval == pytest.approx((1.96, 2.04))
    assert [entry.confirmed for entry in entries] == [True, True, False, False]


def test_a_noisy_kernel_cannot_tie_with_a_faster_one(api):
    api.judged(accepted(2), submitter="steady")
    api.judged(accepted(1.5, uncertainty=0.9), submitter="noisy")
    assert api.ranks() == [(1, "steady", 2), (2, "noisy", 1.5)]


def test_a_would_be_leader_waits_for_its_second_measurement(api):
    api.judged(accepted(2), submitter="holder")
    lucky = api.submit(submitter="lucky")
    (first,) = api.work(lambda job: accepted(2.5), most=1)
    assert (api.shown(lucky)["status"], api.shown(lucky)["result"]) == ("running", None)
    assert not api.worker.answer(first, accepted(2.5))  # A repeated result is not a second measurement.
    assert api.ranks() == [(1, "holder", 2)]
    (second,) = api.work(lambda job: accepted(1.8))
    assert (second.submission_id, second.request.hardware) == (lucky, "NVIDIA H100")
    assert second.seed != first.seed
    assert api.ranks() == [(1, "holder", 2), (2, "lucky", 1.8)]
    assert api.shown(lucky)["result"]["speedup"] == 1.8
    history = api.client.history(lucky).evaluations
    assert [(e.purpose, e.result.speedup, e.is_current) for e in history] == [
        ("first", 2.5, False),
        ("confirmation", 1.8, True),
    ]


@pytest.mark.parametrize(
    ("again", "verdict", "score", "ranks"),
    [
        (accepted(2.9), "accepted", 2, [(1, "a", 2)]),
        (refused(), "wrong_answer", 0, []),
        (Result.refusal(Verdict.SYSTEM_ERROR, "ours"), "accepted", 2, []),
        (accepted(1, "NVIDIA H100 PCIe"), "accepted", 2, []),
    ],
)
def test_the_worse_measurement_counts_and_a_null_one_never(api, again, verdict, score, ranks):
    result = api.client.get(api.judged(accepted(2), again, submitter="a")).result
    assert (result.verdict, result.score, result.ranked, api.ranks()) == (verdict, score, bool(ranks), ranks)


def test_only_a_would_be_leader_is_measured_again(api):
    api.judged(accepted(2), submitter="a")
    for speedup, fields in [(1.5, {"submitter": "b"}), (2.001, {"submitter": "a"}), (9, {"compete": False})]:
        api.submit(**fields)
        assert len(api.work(lambda job, speedup=speedup: accepted(speedup))) == 1
    assert api.ranks() == [(1, "a", 2), (2, "b", 1.5)]


def test_cancelling_stops_the_second_measurement(api):
    submission_id = api.submit()
    api.work(lambda job: accepted(2), most=1)
    assert api.client.cancel(submission_id).status == "cancelled"
    assert (api.work(lambda job: WRONG), api.ranks()) == ([], [])


def test_resubmitting_for_luck_gains_nothing(api):
    rng = random.Random(0)

    def measure(job):
        return accepted(rng.gauss(2, 0.01), uncertainty=0.01)

    for name in ("once", "gambler"):
        api.submit(submitter=name)
        api.work(measure)
    before = api.ranks()
    api.client.submit_batch(
        {"problem": "mixed_gemm", "source": f"# {n}", "submitter": "gambler"} for n in range(100)
    )
    api.work(measure)
    assert max(one.result.speedup for one in api.client.submissions(submitter="gambler")) > before[0][2]
    assert api.ranks() == before


@pytest.mark.postgres_too
def test_an_incrementally_updated_board_equals_a_rebuilt_one(api):
    rng = random.Random(1)
    api.client.submit_batch(
        {"problem": "mixed_gemm", "source": "x", "submitter": rng.choice("abcd")} for _ in range(60)
    )
    api.work(lambda job: accepted(rng.uniform(1, 1.3), uncertainty=0.02) if rng.random() < 0.8 else refused())
    board = Board("mixed_gemm", VERSIONS["mixed_gemm"], "NVIDIA H100")
    with api.service.database.engine.connect() as db:
        assert standings.history_of(db, board) == standings.compute_entries(db, board)
        assert len(standings.history_of(db, board)) > len(standings.best_on(db, board)) == 4


@pytest.mark.postgres_too
def test_paging_keeps_the_ranks_and_records_list_each_former_best(api):
    for name, speedup in {"a": 1, "b": 3, "c": 2, "d": 4}.items():
        api.judged(accepted(speedup), submitter=name)
    api.judged(accepted(5), submitter="b")
    assert api.ranks(offset=1, limit=2) == [(2, "d", 4), (3, "c", 2)]
    assert (api.ranks(offset=4), api.client.leaderboard("mixed_gemm", limit=1).total) == ([], 4)
    records = api.client.records("mixed_gemm").records
    assert [(one.submitter, one.speedup) for one in records] == [("a", 1), ("b", 3), ("d", 4), ("b", 5)]


@pytest.mark.postgres_too
def test_the_overall_table_sums_shares_of_each_leader_on_one_hardware(api):
    softmax = {"problem_version": VERSIONS["softmax"]}
    api.judged(accepted(4), submitter="a")
    api.judged(accepted(2), submitter="b")
    api.judged(accepted(3.99), submitter="c")
    api.judged(accepted(8, **softmax), submitter="b", problem="softmax")
    api.judged(accepted(99, "NVIDIA A100", **softmax), submitter="elsewhere", problem="softmax")
    table = api.client.overall()
    assert (table.hardware, table.problems) == ("NVIDIA H100", 2)
    assert [(e.rank, e.submitter, e.points, e.problems, e.first_places) for e in table.entries] == [
        (1, "b", 1.5, 2, 1),
        (2, "a", 1, 1, 1),
        (2, "c", 1, 1, 1),
    ]
    known = {"If-None-Match": "W/" + api.get("/v1/leaderboards").headers["ETag"]}
    assert api.get("/v1/leaderboards", headers=known).status_code == 304
    api.judged(accepted(1), submitter="new")
    assert api.get("/v1/leaderboards", headers=known).status_code == 200


@pytest.mark.parametrize("path", ["/v1/leaderboards/mixed_gemm", "/v1/leaderboards", "/boards/mixed_gemm"])
def test_names_stay_text_in_csv(api, path):
    names = ['=HYPERLINK("x")', "@a;+b", 'plain, "quoted" é']
    for number, name in enumerate(names):
        api.judged(accepted(3 - number), submitter=name)
    response = api.get(path, params={"format": "csv"})
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert [row["submitter"] for row in rows] == ["'" + names[0], "'@a;'+b", names[2]]
    assert (response.headers["Content-Type"], rows[0]["speedup"]) == ("text/csv; charset=utf-8", "3")


@pytest.mark.postgres_too
def test_a_disqualified_entry_is_removed_and_can_be_reinstated(api):
    api.judged(accepted(1), submitter="cheat")
    cheat = api.judged(accepted(9), submitter="cheat", source="cheat()")
    api.judged(accepted(2), submitter="honest")
    for _ in range(2):
        assert api.client.disqualify(cheat, "It reads the answers.").disqualified == "It reads the answers."
    assert api.ranks() == [(1, "honest", 2), (2, "cheat", 1)]
    assert len(api.work(lambda job: accepted(1.9))) == 1  # The new leader had been measured only once.
    assert api.ranks() == [(1, "honest", 1.9), (2, "cheat", 1)]
    assert api.client.reinstate(cheat, "It does not.").disqualified is None
    assert api.ranks() == [(1, "cheat", 9), (2, "honest", 1.9)]
    assert [(one.action, one.reason) for one in api.client.history(cheat).rulings] == [
        ("disqualified", "It reads the answers."),
        ("reinstated", "It does not."),
    ]
    assert api.post(f"/v1/submissions/{cheat}/disqualify", json={"reason": " "}).status_code == 422
    assert api.post(f"/v1/submissions/{api.submit()}/disqualify", json={"reason": "early"}).status_code == 409
