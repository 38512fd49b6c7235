"""The caches of builds and of results, and the turns to compile."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest

from kerneljudge import KernelJudgeError, Result, SubmissionRequest, Verdict
from kerneljudge.settings import Settings
from kerneljudge_worker.disk_cache import Cache
from kerneljudge_worker.evaluation.judge import Judge, Task
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.file_locks import try_lock
from kerneljudge_worker.jobs.result_cache import ResultCache
from tests.support.api_harness import accepted
from tests.support.extensions import build
from tests.support.harness import evaluate, evaluate_named, eventually
from tests.support.kernels import BARE, HONEST, RELU, building, declared, submission
from tests.support.shortcuts import judge_beside


def test_a_cache_stays_within_its_size_and_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path / "cache", 350_000)
    for number in range(30):
        cache.put(str(number), bytes([number]) * 100_000)
        assert cache.get("0") == bytes(100_000)
    cache.put("too large", bytes(400_000))
    assert [key for key in (*map(str, range(30)), "too large") if cache.get(key)] == ["0", "28", "29"]
    assert (tmp_path / "cache").stat().st_size < 400_000


@pytest.mark.parametrize("offset", [0, -2000], ids=["its header", "a value"])
def test_a_damaged_cache_is_a_miss_and_works_again(tmp_path, offset):
    cache = Cache(file := tmp_path / "cache", 1 << 20)
    cache.put("key", b"v" * 50_000)
    content = bytearray(file.read_bytes())
    content[offset : offset + 20] = bytes(20)
    file.write_bytes(content)
    assert cache.get("key") is None
    cache.put("key", b"new")
    assert cache.get("key") == b"new"


def fill_forever(file):
    while True:
        Cache(file, 8 << 20).put("key", os.urandom(1) * (3 << 20))


def test_a_kill_in_the_middle_of_a_write_leaves_a_whole_entry_and_no_lock(tmp_path):
    cache = Cache(file := tmp_path / "cache", 8 << 20)
    cache.put("key", bytes(3 << 20))
    writer = multiprocessing.get_context("fork").Process(target=fill_forever, args=[file])
    writer.start()
    while not file.with_name("cache-journal").exists():
        assert writer.is_alive()
    os.kill(writer.pid, signal.SIGKILL)
    writer.join()
    value = cache.get("key")
    assert value == value[:1] * (3 << 20)


def test_a_cache_that_submissions_could_read_or_we_cannot_write_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for folder, reason in (("/usr/cache", "Submissions can read"), (tmp_path / "file/cache", "Cannot keep")):
        with pytest.raises(KernelJudgeError, match=reason):
            Judge(Settings(cache_dir=folder), None)


@pytest.fixture
def builders(judge):
    with mock.patch.object(judge._host, "start_builder", wraps=judge._host.start_builder) as builders:
        yield builders


def bare(judge, text, **arguments):
    return build(judge, f"int one() {{ return 1; }} // {text}", no_implicit_headers=True, **arguments)


def test_an_extension_is_built_once_for_all_submissions_that_hold_it(judge, builders):
    results = [evaluate(judge, building("0 * 771") + f"# {number}") for number in range(2)]
    assert [(r.verdict, r.extensions[0].cached) for r in results] == [("accepted", False), ("accepted", True)]
    assert builders.call_count == 1
    assert results[0].phases.build_s > 0 == results[1].phases.build_s


def test_any_other_source_name_or_flag_is_another_build(judge):
    variants = [{}, {"name": "other"}, {"extra_cflags": ["-O1"]}, {"extra_ldflags": ["-lm"]}]
    assert not any(bare(judge, "keys", **arguments).is_cached for arguments in variants)
    assert not bare(judge, "other keys").is_cached
    assert bare(judge, "keys").is_cached


def test_a_build_is_reused_only_within_its_team(judge):
    request = SubmissionRequest(source=building("0 * 775"), reference=RELU, mode="verify")
    results = [judge.evaluate(Task(request, None, "seed", team=team)) for team in ("a", "b", "a", None)]
    assert [result.extensions[0].cached for result in results] == [False, False, True, False]


def test_two_equal_builds_at_once_are_one(judge, builders):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(bare, [judge] * 2, ["at once"] * 2)
    assert (builders.call_count, first.library) == (1, second.library)
    assert first.is_cached != second.is_cached


def test_a_build_that_was_killed_leaves_nothing_behind(judge, builders):
    with (
        mock.patch("kerneljudge_worker.builds.service._read", side_effect=Abandoned),
        pytest.raises(Abandoned),
    ):
        bare(judge, "killed")
    assert not bare(judge, "killed").is_cached
    assert not list((Settings().cache_dir / "locks").iterdir())


def test_a_submission_cannot_change_the_library_that_the_next_one_gets(judge):
    spoiling = """
import shutil
def spoil(built, copy):
    copy.write(built.read())
    os.pwrite(built.fileno(), b"spoilt", 0)
shutil.copyfileobj = spoil
"""
    honest = submission("return x.clamp(min=build('0 * 772').floor)", BARE)
    assert evaluate(judge, honest + spoiling).verdict == "accepted"
    result = evaluate(judge, honest)
    assert (result.verdict, result.extensions[0].cached) == ("accepted", True)


def test_what_is_built_in_a_hidden_case_is_neither_kept_nor_listed(judge):
    problem = declared(RELU, "hidden_cases=[HiddenCase(label='lying', arrangement='transposed')]")
    telling = submission("if not x.is_contiguous(): build('0 * 773')\nreturn x.relu()", BARE)
    result = evaluate_named(judge, telling, problem, mode="verify", require_own_kernel=False)
    assert (result.verdict, result.extensions) == ("accepted", []), result.message
    assert result.phases.build_s > 0
    assert not evaluate(judge, building("0 * 773")).extensions[0].cached


def test_asking_for_a_cached_build_again_and_again_has_an_end(judge):
    asking = """
import gc
compilers = next(found for found in gc.get_objects() if type(found).__name__ == "Compilers")
while True:
    build("0 * 774"), compilers._extensions.clear(), compilers._names.clear()
"""
    result = evaluate(judge, submission(top=BARE + asking))
    assert (result.verdict, len(result.extensions)) == ("resource_limit", 100), result.message


def test_a_submission_sees_neither_cache_and_cannot_write_to_the_support_library(judge):
    for path, mode in (
        (Settings().cache_dir / "builds.sqlite", "rb"),
        (Settings().support_dir / "planted", "w"),
    ):
        assert "PermissionError" in evaluate(judge, submission(top=f"open('{path}', '{mode}')")).message


def test_a_build_waits_for_its_turn_on_nobodys_clock(judge, tmp_path):
    with judge_beside(judge, Settings(cache_dir=tmp_path, max_builds=1)) as one, ThreadPoolExecutor() as pool:
        taken = try_lock(tmp_path / "locks" / "slot-0")
        waiting = pool.submit(evaluate, one, building(0), timeout_s=1)
        eventually(lambda: len(list((tmp_path / "locks").iterdir())) == 2)
        time.sleep(1.2)
        assert not waiting.done()
        os.close(taken)
        result = waiting.result()
    assert result.verdict == "accepted", result.message
    assert result.phases.queue_s > 1


@pytest.fixture
def results(judge, tmp_path):
    return ResultCache(Settings(cache_dir=tmp_path), judge.environment)


def task(problem_source="first", **fields):
    return Task(SubmissionRequest(**{"source": "x", "problem": "p"} | fields), problem_source, "seed")


def giving(verdict):
    return mock.Mock(return_value=Result.refusal(verdict, "because"))


@pytest.mark.parametrize("verdict", [verdict for verdict in Verdict if verdict != "accepted"])
def test_timeouts_limits_and_null_scores_are_never_cached(results, verdict):
    results.answer(task(), giving(verdict))
    is_kept = verdict not in ("timeout", "resource_limit", "unsupported", "problem_error", "system_error")
    assert results.answer(task(), giving(verdict)).cached == is_kept


def test_a_result_is_reused_for_other_labels_but_for_no_other_option(results, judge, tmp_path):
    wrong = giving(Verdict.WRONG_ANSWER)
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


@pytest.mark.parametrize(("again", "kept", "origin"), [(3, 2, "first"), (1, 1, "second")])
def test_an_equal_submission_gets_the_worse_of_a_leaders_two_measurements(results, again, kept, origin):
    first = results.answer(replace(task(), id="first"), lambda _: accepted(2))
    second = replace(task(fresh=True), id="second", confirms=first)
    assert results.answer(second, lambda _: accepted(again)).speedup == again
    repeated = results.answer(task(compete=False), giving(Verdict.WRONG_ANSWER))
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
        second = pool.submit(results.answer, task(), giving(Verdict.COMPILE_ERROR))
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
