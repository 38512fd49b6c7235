"""Which results are cached, and which submissions get them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest

from kerneljudge import Result, SubmissionRequest, Verdict
from kerneljudge.settings import Settings
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.jobs.result_cache import ResultCache
from tests.support.api_harness import accepted
from tests.support.kernels import HONEST, RELU


@pytest.fixture
def results(judge, tmp_path):
    return ResultCache(Settings(cache_dir=tmp_path), judge.environment)


def task(problem_source="first", **fields):
    return Task(SubmissionRequest(**{"source": "x", "problem": "p"} | fields), problem_source, "seed")


def returning(verdict):
    return mock.Mock(return_value=Result.refusal(verdict, "because"))


@pytest.mark.parametrize("verdict", [verdict for verdict in Verdict if verdict != "accepted"])
def test_timeouts_limits_and_null_scores_are_never_cached(results, verdict):
    results.answer(task(), returning(verdict))
    is_kept = verdict not in ("timeout", "resource_limit", "unsupported", "problem_error", "system_error")
    assert results.answer(task(), returning(verdict)).cached == is_kept


def test_a_result_is_reused_for_other_labels_but_for_no_other_option(results, judge, tmp_path):
    wrong = returning(Verdict.WRONG_ANSWER)
    results.answer(task(), wrong)
    assert results.answer(task(submitter="b", tags=["t"], hardware="cpu"), wrong).cached
    assert not results.answer(replace(task(), team="another"), wrong).cached
    others = {"source": "y", "mode": "verify", "checks": "kernelbench", "timeout_s": 3, "fresh": True}
    others["precision"] = "bf16"
    others |= {
        "require_own_kernel": False,
        "min_own_share": 0.5,
        "problem_source": "second",
    }
    assert not any(results.answer(task(**{name: value}), wrong).cached for name, value in others.items())
    for change in ({"hardware": "H100"}, {"versions": {"torch": "99"}}):
        elsewhere = ResultCache(Settings(cache_dir=tmp_path), judge.environment.model_copy(update=change))
        assert not elsewhere.answer(task(), wrong).cached


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kerneljudge_worker.jobs.result_cache.RELEASE", "another"),
        ("kerneljudge_sandbox.toolchain.fingerprint", lambda: "another"),
    ],
    ids=["release", "toolchain"],
)
def test_a_result_is_reused_only_by_the_same_release_and_toolchain(judge, tmp_path, monkeypatch, name, value):
    def is_cached():
        cache = ResultCache(Settings(cache_dir=tmp_path), judge.environment)
        return cache.answer(task(), returning(Verdict.WRONG_ANSWER)).cached

    assert [is_cached(), is_cached()] == [False, True]
    monkeypatch.setattr(name, value)
    assert not is_cached()


@pytest.mark.parametrize(("again", "kept", "origin"), [(3, 2, "first"), (1, 1, "second")])
def test_an_equal_submission_gets_the_worse_of_a_leaders_two_measurements(results, again, kept, origin):
    first = results.answer(replace(task(), id="first"), lambda _: accepted(2))
    second = replace(task(fresh=True), id="second", confirms=first)
    assert results.answer(second, lambda _: accepted(again)).speedup == again
    repeated = results.answer(task(compete=False), returning(Verdict.WRONG_ANSWER))
    assert (repeated.speedup, repeated.cached_from) == (kept, origin)


def test_two_equal_submissions_at_once_are_evaluated_once(results):
    started, go_on = threading.Event(), threading.Event()

    def slowly(_):
        started.set()
        go_on.wait()
        return Result.refusal(Verdict.WRONG_ANSWER, "the first")

    with ThreadPoolExecutor() as pool:
        pool.submit(results.answer, task(), slowly)
        started.wait()
        second = pool.submit(results.answer, task(), returning(Verdict.COMPILE_ERROR))
        go_on.set()
    assert (second.result().message, second.result().cached) == ("the first", True)


def test_a_service_repeats_a_result_unless_asked_for_a_fresh_one(service):
    _, client = service
    request = SubmissionRequest(source=HONEST + "# cached", reference=RELU, timeout_s=8)
    first, again, fresh = (
        client.get(client.submit(request.model_copy(update={"fresh": fresh})).id, wait_s=120).result
        for fresh in (False, False, True)
    )
    assert [first.cached, again.cached, fresh.cached] == [False, True, False]
    assert first.time_us == again.time_us != fresh.time_us
    assert min(first.phases.queue_s, first.phases.verify_s, first.phases.time_s) > 0
    assert again.phases.verify_s == again.phases.time_s == 0
