"""Adding, replacing and retiring problems on a running service."""

import json

import pytest
from sqlalchemy import event, insert

from kerneljudge import RequestRefused
from kerneljudge.settings import Settings
from kerneljudge_api.db.backup import back_up, restore
from kerneljudge_api.db.schema import problems
from kerneljudge_api.problems.lookup import sort_keys
from kerneljudge_worker.evaluation.task import Task
from tests.support.api_harness import REQUEST, WRONG, accepted, assert_refused, bearer, started
from tests.support.harness import run_command
from tests.support.kernels import HONEST, RELU, declared

KEEPER = bearer("keeper")
EDITED = RELU + "# edited\n"


@pytest.mark.slow
def test_5000_problems_are_pushed_to_a_running_service_and_one_is_judged(judge, tmp_path):
    rows = [
        {"uuid": n, "python_code": f"{RELU.replace('class Model', 'class Net')}# {n}", "cls": "Net"}
        for n in range(5000)
    ]
    (file := tmp_path / "set.jsonl").write_text(
        "\n".join(map(json.dumps, [*rows, {"uuid": "bad", "python_code": "def ("}]))
    )
    columns = "--name-column uuid --source-column python_code --entry-column cls".split()
    with started(tmp_path) as api:
        ran = run_command("problems", "push", file, "--prefix", "many", *columns, "--url", api.url)
        assert (ran.returncode, ran.stdout[:28]) == (1, "Added 5,000: many/0 (version"), ran.stderr
        assert "Left out. Problem many/bad, line 1" in ran.stderr
        sent = api.submit(problem="many/4321", source=HONEST.replace("ModelNew", "NetNew"), mode="verify")
        api.work(lambda job: judge.evaluate(Task(job.request, job.problem_source, job.seed)))
        result = api.client.get(sent).result
        assert (result.verdict, result.problem_version) == (
            "accepted",
            api.client.problem("many/4321").version,
        )
        assert [one.name for one in api.client.problems("MANY/ 499")][:3] == [
            "many/499",
            "many/1499",
            "many/2499",
        ]


@pytest.mark.slow
def test_the_commands_take_a_problem_from_its_draft_to_its_retirement(tmp_path):
    (file := tmp_path / "relu.py").write_text(RELU)
    with started(tmp_path) as api:
        for arguments, words in [
            (["push", file, "--draft"], "Drafted 1: relu"),
            (["release", "relu", "--opens", "2999-01-01"], "Added 1: relu"),
            (
                ["schedule", "relu", "--opens", "none", "--closes", "2999-01-01 12:00+02:00"],
                "open. Opening: none. Deadline: 2999-01-01 10:00:00 UTC",
            ),
            (["schedule", "relu", "--closes", "01/02/2999"], "closes_at: Input should be a valid datetime"),
            (["retire", "relu"], "relu is retired"),
        ]:
            ran = run_command("problems", *arguments, "--url", api.url)
            assert words in ran.stdout + ran.stderr


@pytest.mark.postgres_too
def test_a_problem_is_added_replaced_and_retired_and_its_boards_remain(api):
    def put(source, **fields):
        response = api.put("/v1/problems/set/relu", json={"source": source, **fields}, headers=KEEPER)
        return response.status_code, response.json()["outcome"], response.json()["version"]

    first, again = put(RELU), put("\ufeff" + RELU.replace("\n", "\r\n"))
    old = first[2]
    assert (first[:2], again) == ((201, "added"), (200, "unchanged", old))
    api.judged(accepted(2, problem_version=old), problem="set/relu")
    *outcome, new = put(EDITED, reason="A comment.")
    assert (outcome, api.user.leaderboard("set/relu").outdated) == ([200, "replaced"], True)
    assert [one.version for one in api.user.problem("set/relu").versions] == [old, new]
    assert ["# edited" in api.user.problem("set/relu", version=v).statement for v in (old, new)] == [
        False,
        True,
    ]
    api.judged(accepted(1, problem_version=new), problem="set/relu")
    queued = api.user.submit(request := REQUEST | {"problem": "set/relu"}, idempotency_key="k")
    for _ in range(2):
        api.client.retire_problem("set/relu")
    assert_refused(api.post("/v1/submissions", json=request), 404, "was retired")
    assert api.user.submit(request, idempotency_key="k").id == queued.id
    assert api.take(queued.id).problem_source == EDITED
    assert (api.user.problems("relu set"), api.user.overall().total) == ([], 0)
    assert [one.speedup for one in api.user.leaderboard("set/relu").entries] == [1]
    changes = [(one.kind, one.reason) for one in api.user.records("set/relu").changes]
    assert changes == [("retired", ""), ("new_version", "A comment.")]
    assert api.client.put_problem("set/relu", version=old).outcome == "added"
    assert api.ranks("set/relu") == [(1, "anonymous", 2)]
    assert [one.action for one in api.client.actions().items].count("put_problem") == 3


@pytest.mark.postgres_too
def test_a_queued_submission_keeps_its_version_and_one_can_name_an_earlier(api):
    api.worker.heartbeat(fingerprint="one")
    old = api.client.put_problem("relu", RELU).version
    api.submit(problem="relu")
    api.user.submit_batch([{"problem": "relu", "source": "in_batch = 1"}])
    api.client.put_problem("relu", EDITED)
    named = api.submit(problem="relu", source="named = 1", problem_version=old, submitter="named")
    api.submit(problem="relu")  # It equals the first, whose result must not answer it.
    jobs = api.work(lambda job: accepted(9 if job.id == named else 1, problem_version=job.problem_version))
    firsts = [job.problem_source for job in jobs if job.id == job.submission_id]
    assert firsts == [RELU, RELU, EDITED, RELU]
    assert (api.user.get(named).unranked, api.user.get(named).result.ranked) == ("other_version", False)
    again = []
    api.rescored(lambda job: again.append(job.problem_source) or WRONG, submitter="named")
    assert again == [RELU]
    assert_refused(
        api.post("/v1/submissions", json=REQUEST | {"problem_version": old}), 404, "has no version"
    )
    for path in ("/v1/leaderboards/relu", "/v1/records/relu", "/v1/problems/relu"):
        assert_refused(api.get(path, params={"version": "bogus"}), 404, "has no version 'bogus'")


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("a", {"source": "def ("}, 422, "Problem a, line 1"),
        ("a", {"source": declared(RELU, "cases=[{'n': 9**9**9}]")}, 422, "a number is too large"),
        ("a", {"source": "\0"}, 422, "NUL"),
        ("a", {"sorce": RELU}, 422, "Did you mean 'source'?"),
        ("a", {}, 422, "send 'source'"),
        ("a b", {"source": RELU}, 422, "Rename 'a b'"),
        ("a%00", {"closes_at": None}, 422, "Rename"),
        ("softmx", {"closes_at": None}, 404, "Did you mean 'softmax'?"),
        ("softmax", {"version": "bogus"}, 404, "has no version"),
        (
            "a",
            {"source": RELU, "opens_at": "2030-01-02", "closes_at": "2030-01-01"},
            422,
            "open before it closes",
        ),
        ("softmax", {"source": RELU, "draft": True, "opens_at": "2030-01-02"}, 409, "A draft cannot change"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_push_is_explained_and_changes_nothing(api, name, body, status, words):
    before = api.client.problems()
    assert_refused(api.put(f"/v1/problems/{name}", json=body, headers=KEEPER), status, words)
    items = [body | {"name": name}, 7, {"name": "\ud800", "source": RELU}]
    answer = api.put(
        "/v1/problems",
        content=json.dumps({"problems": items}),
        headers=KEEPER | {"Content-Type": "application/json"},
    )
    assert [one["outcome"] for one in answer.json()["items"]] == ["refused"] * 3
    assert api.client.problems() == before


def test_one_bad_problem_among_many_stops_only_itself_and_a_large_one_fits(api):
    large = declared(RELU, f"stored_tensors={{'x': '{'A' * (9 << 20)}'}}")
    pushed = api.client.put_problems({"a": RELU, "b": "def (", "c": large})
    assert [(one.name, one.outcome) for one in pushed] == [("a", "added"), ("b", "refused"), ("c", "added")]
    assert api.take(api.submit(problem="c")).problem_source == large
    assert_refused(
        api.put("/v1/problems", json={"problems": [{}] * 10_001}, headers=KEEPER), 422, "10,000 problems"
    )


def test_a_backup_has_pushed_problems_and_a_restore_overwrites_none(tmp_path):
    with started(tmp_path / "old") as api:
        api.client.put_problem("live", RELU, closes_at="2030-01-01")
        api.client.put_problem("live", EDITED, draft=True)
        before = api.client.problem("live")
    back_up(Settings(data_dir=tmp_path / "old"), tmp_path / "backup")
    restore(Settings(data_dir=tmp_path / "new"), tmp_path / "backup")
    with started(tmp_path / "new") as api:
        assert api.client.problem("live") == before
    assert "pushed problems" in run_command("restore", tmp_path / "backup", "--data", tmp_path / "old").stderr


def add_names(api, numbers):
    rows = [
        {"name": (name := f"set/op_{number}"), "version": "v", "summary": "", "entry": "", **sort_keys(name)}
        | {"files": {}, "is_pushed": True}
        for number in numbers
    ]
    with api.service.database.write_transaction() as db:
        db.execute(insert(problems), rows)


def test_the_home_page_and_a_mistyped_name_take_as_many_steps_at_20000_problems_as_at_2000(tmp_path):
    with started(tmp_path) as api:
        steps = []  # SQLite calls the handler after every ten steps of its virtual machine.
        event.listen(
            api.service.database.engine,
            "checkout",
            lambda connection, *_: connection.set_progress_handler(lambda: steps.append(1), 10),
        )

        def cost(offset):
            steps.clear()
            page = api.get("/", params={"offset": offset}).raise_for_status()
            for typo in ("set/op1234", "ste/op_1234", "OP_1234"):
                with pytest.raises(RequestRefused, match=r"Did you mean 'set/op_1234'\?"):
                    api.client.problem(typo)
            return len(steps), len(page.content)

        add_names(api, range(2000))
        few = cost(offset=2)
        add_names(api, range(2000, 20_000))
        assert cost(offset=1) == pytest.approx(few, rel=0.3)
