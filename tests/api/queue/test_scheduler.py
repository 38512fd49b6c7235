"""Fair shares, and jobs for particular hardware."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import Client
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, accepted, refused, started
from tests.support.harness import eventually


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path, token="common", maintainer_token="keeper") as api:
        yield api


def member(api, name, **fields):
    return Client(api.url, api.client.create_key(name, **fields).secret)


def served(worker, count):
    """Judges the next `count` jobs, and returns their submitters in order."""
    jobs = []
    for _ in range(count):
        jobs.append(worker.take())
        assert worker.answer(jobs[-1], WRONG)
    return [job.request.submitter for job in jobs]


def test_a_single_submission_is_next_however_much_another_team_has_queued(api):
    large, small, worker = member(api, "large"), member(api, "small"), FakeWorker(api)
    large.submit_batch([REQUEST] * 1500)
    for _ in range(3):
        large.submit(REQUEST)
    for send in (small.submit, lambda request: small.submit_batch([request])):
        assert served(worker, 1) == ["large"]
        send(REQUEST)
        (waiting,) = small.submissions(submitter="small", status="queued")
        assert (small.get(waiting.id).queue_position, small.queue().next[0].submitter) == (1, "small")
        assert served(worker, 1) == ["small"]
    assert small.queue().teams == {"large": 1501}


@pytest.mark.postgres_too
def test_teams_take_turns_and_more_keys_give_no_larger_share(api):
    for name, team in [("a1", "a"), ("a2", "a"), ("b", None), ("c", None)]:
        member(api, name, team=team).submit_batch([REQUEST] * 4)
    order = served(FakeWorker(api), 12)
    assert [sorted(order[n : n + 3]) for n in range(0, 12, 3)] == [["a1", "b", "c"]] * 4


def test_teams_that_wait_for_each_answer_cannot_starve_a_backlog(api):
    member(api, "backlog").submit_batch([REQUEST] * 9)
    loops, worker, order = {name: member(api, name) for name in "bc"}, FakeWorker(api), []
    for loop in loops.values():
        loop.submit(REQUEST)
    for _ in range(9):
        order += served(worker, 1)
        if order[-1] in loops:
            loops[order[-1]].submit(REQUEST)
    assert Counter(order) == {"backlog": 3, "b": 3, "c": 3}


def test_slow_kernels_get_no_more_than_their_share_of_the_slots(api):
    for name in ("slow", "quick"):
        member(api, name).submit_batch([REQUEST] * 20)
    worker = FakeWorker(api)
    held = [worker.take() for _ in range(4)]
    for _ in range(6):
        assert Counter(job.request.submitter for job in held) == {"slow": 2, "quick": 2}
        held.remove(done := next(job for job in held if job.request.submitter == "quick"))
        worker.answer(done, WRONG)
        held.append(worker.take())


@pytest.mark.postgres_too
def test_workers_that_ask_at_once_get_a_job_each(api):
    for name in "ab":
        member(api, name).submit_batch([REQUEST] * 10)
    with ThreadPoolExecutor(24) as pool:
        jobs = [job for job in pool.map(lambda n: FakeWorker(api, f"w{n}").take(), range(24)) if job]
    assert len(jobs) == len({job.id for job in jobs}) == 20


def test_a_worker_takes_only_what_suits_it_even_behind_what_does_not(api):
    cpu, pcie, plain = (FakeWorker(api, name, name) for name in ("cpu", "NVIDIA H100 PCIe", "NVIDIA H100"))
    assert [worker.heartbeat() for worker in (cpu, pcie, plain)] == [[]] * 3
    user = member(api, "user")
    user.submit_batch([REQUEST | {"hardware": "h100"}] * 150)
    last = user.submit_batch([REQUEST | {"tags": ["any"]}])
    assert (cpu.take().request.tags, cpu.take(), user.batch(last.id).finished) == (["any"], None, 0)
    assert plain.answer(leader := plain.take(), accepted(2))
    assert [worker.take().submission_id == leader.id for worker in (pcie, plain)] == [False, True]


def test_a_job_that_needs_a_gpu_moves_from_a_cpu_worker_to_a_gpu_worker_if_there_is_one(api):
    user, cpu, gpu, unsupported = (
        member(api, "user"),
        FakeWorker(api, "cpu", "cpu"),
        FakeWorker(api),
        refused("unsupported"),
    )
    alone = user.submit(REQUEST).id
    assert (cpu.answer(cpu.take(), unsupported), user.get(alone).result.verdict) == (True, "unsupported")
    gpu.heartbeat()
    sent = user.submit(REQUEST).id
    assert (cpu.answer(cpu.take(), unsupported), user.get(sent).status, cpu.take()) == (True, "queued", None)
    assert (gpu.answer(gpu.take(), unsupported), user.get(sent).status) == (True, "done")


def test_a_request_for_hardware_that_no_worker_has_is_unsupported(api):
    user, worker = member(api, "user"), FakeWorker(api)
    sent = user.submit(REQUEST | {"hardware": "B200"}, wait_s=1.2)
    assert sent.status == "queued"  # With no worker at all, it may be about to come.
    result = eventually(lambda: worker.heartbeat() or user.get(sent.id).result)
    assert (result.verdict, result.score) == ("unsupported", None)
    assert result.message == "No worker has 'B200'. The workers have: NVIDIA H100."


@pytest.mark.parametrize(("patience_s", "status"), [(600, "queued"), (0, "done")])
def test_hardware_that_was_seen_before_is_waited_for(tmp_path, database, patience_s, status):
    with started(tmp_path, hardware_patience_s=patience_s) as api:
        FakeWorker(api, "gone").heartbeat(state="stopped")
        waiting, absent, cpu = (
            api.submit(hardware="H100"),
            api.submit(hardware="B200"),
            FakeWorker(api, "here", "cpu"),
        )
        eventually(lambda: cpu.heartbeat() or api.shown(absent)["result"])
        assert api.shown(waiting)["status"] == status
