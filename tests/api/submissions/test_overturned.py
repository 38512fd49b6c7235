"""A result that was overturned is not served again, whichever host has it in its cache."""

from functools import partial

import pytest

from kerneljudge.settings import Settings
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.jobs.result_cache import ResultCache
from tests.support.api_harness import WRONG, accepted, on, refused, started


@pytest.fixture
def api(tmp_path, database):
    with started(tmp_path / "data") as api:
        yield api


@pytest.fixture
def hosts(tmp_path):
    """Two hosts. Each answers a job from its own cache, or else with the result that it is given."""

    def answer(cache, result, job):
        task = Task(
            job.request, job.problem_source, job.seed, id=job.id, confirms=job.confirms, team=job.team
        )
        return cache.answer(task, lambda _: result)

    return [partial(answer, ResultCache(Settings(cache_dir=tmp_path / n), on("NVIDIA H100"))) for n in "ab"]


def judged(api, host, result, **fields):
    sent = api.submit(**{"compete": False, **fields})
    api.work(partial(host, result))
    return api.client.get(sent)


@pytest.mark.parametrize("elsewhere", [0, 1], ids=["on the same host", "on another"])
@pytest.mark.parametrize("overturned", ["first", "repeat"])
def test_a_rescore_overturns_the_cached_result(api, hosts, elsewhere, overturned):
    sent = [judged(api, hosts[0], accepted(2), tags=[tag]) for tag in ("first", "repeat")]
    assert [one.result.cached_from for one in sent] == [None, sent[0].id]
    api.rescored(partial(hosts[elsewhere], refused()), tag=overturned)
    assert judged(api, hosts[0], refused()).result.verdict == "wrong_answer"


@pytest.mark.parametrize("elsewhere", [0, 1], ids=["on the same host", "on another"])
@pytest.mark.parametrize(
    "second", [refused(), refused("timeout"), accepted(1)], ids=["wrong", "slow", "worse"]
)
def test_a_worse_second_measurement_overturns_the_cached_result(api, hosts, elsewhere, second):
    api.submit()
    api.work(partial(hosts[0], accepted(2)), most=1)
    api.work(partial(hosts[elsewhere], second))
    again = judged(api, hosts[0], second).result
    assert (again.verdict, again.speedup) == (second.verdict, second.speedup)


@pytest.mark.postgres_too
def test_a_disqualification_overturns_the_cached_result_and_the_new_one_is_cached(api, hosts):
    api.client.disqualify(judged(api, hosts[0], accepted(2)).id, "It reads the answer.")
    anew, repeat = (judged(api, hosts[0], WRONG) for _ in range(2))
    assert (anew.result.cached, repeat.result.cached_from) == (False, anew.id)


def test_a_result_that_never_became_current_is_not_served(api, hosts):
    first = judged(api, hosts[0], refused())
    api.client.replay(first.id)
    api.work(partial(hosts[0], accepted(2)))
    assert judged(api, hosts[0], refused()).result.verdict == "wrong_answer"
    api.rescored(partial(hosts[0], accepted(2)), everything=True, review=True)
    assert judged(api, hosts[0], refused()).result.verdict == "wrong_answer"
