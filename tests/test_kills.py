"""A process that the host kills in the middle of an evaluation is not the submission's fault."""

import contextlib
import secrets
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import evaluate, eventually
from kerneljudge.settings import Settings
from kerneljudge_worker.support_library import SupportLibrary
from kernels import building, submission

SLOW_TO_COMPILE = "#include <regex>\n"


def descendant(name):
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.name() == name:
                return process
    return None


@pytest.mark.parametrize("victim", ["cc1plus", "ninja", "builder"])
def test_a_build_that_is_killed_is_made_again(judge, victim):
    with ThreadPoolExecutor(1) as pool:
        judged = pool.submit(evaluate, judge, building("0", f"{SLOW_TO_COMPILE}// {secrets.token_hex()}\n"))
        compiler = eventually(lambda: descendant("cc1plus"))
        ninja = next(parent for parent in compiler.parents() if parent.name() == "ninja")
        {"cc1plus": compiler, "ninja": ninja, "builder": ninja.parent()}[victim].kill()
        assert judged.result().verdict == "accepted", judged.result().message


def test_the_support_library_is_begun_again_when_its_builder_is_killed(tmp_path):
    support, killed = SupportLibrary(Settings(support_dir=tmp_path)), set()

    def kill():
        killed.add(support._builder.pid)
        support._builder.kill()

    with contextlib.closing(support):
        assert (support.await_folder(kill), len(killed), support.failure) == (
            None,
            3,
            "its builder was killed",
        )


def test_a_candidate_that_is_killed_is_started_again(judge):
    waiting = "ctypes.CDLL(None).prctl(15, b'in-the-middle')\ntime.sleep(1)"
    with ThreadPoolExecutor(1) as pool:
        judged = pool.submit(evaluate, judge, submission(top=waiting))
        eventually(lambda: descendant("in-the-middle")).kill()
        assert judged.result().verdict == "accepted"


def test_one_that_kills_itself_every_time_keeps_its_zero(judge):
    result = evaluate(judge, submission("os.kill(os.getpid(), 9)"))
    assert (result.verdict, result.score) == ("runtime_error", 0)


def test_the_known_kernel_passes_on_a_sound_device(judge):
    assert judge.check_device() is None
