"""The build cache, and the limit on concurrent builds."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kerneljudge import KernelJudgeError, SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_sandbox import toolchain
from kerneljudge_worker.builds.service import BuildService
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned
from kerneljudge_worker.file_locks import try_lock
from tests.support.extensions import build
from tests.support.harness import ROOT, evaluate, evaluate_named, eventually, judge_beside
from tests.support.kernels import BARE, RELU, building, declared, submission

pytestmark = pytest.mark.slow


def test_a_cache_that_submissions_could_read_or_we_cannot_write_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for folder, reason in (("/usr/cache", "Submissions can read"), (tmp_path / "file/cache", "Cannot keep")):
        with pytest.raises(KernelJudgeError, match=reason):
            Judge(Settings(cache_dir=folder), None)


@pytest.fixture
def builders(judge):
    with mock.patch.object(
        judge._processes, "start_builder", wraps=judge._processes.start_builder
    ) as builders:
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


def test_the_fingerprints_cover_the_code_that_makes_a_build_and_the_support_library(monkeypatch):
    monkeypatch.setattr(toolchain, "fingerprint", fingerprint := mock.Mock(return_value="key"))
    BuildService(Settings(), None, None)
    sandbox = ROOT / "sandbox/kerneljudge_sandbox"
    thin = mock.call(sandbox / "builder/thin", sandbox / "runtime/cpp_scanner.py")
    assert fingerprint.call_args_list == [thin, mock.call(sandbox)]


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
        mock.patch("kerneljudge_worker.builds.service._read_library", side_effect=Abandoned),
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
compilers = next(found for found in gc.get_objects() if type(found).__name__ == "ExtensionHooks")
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


def test_a_build_waits_for_a_free_slot_without_using_its_time_limit(judge, tmp_path):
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
