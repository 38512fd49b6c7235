"""A process that the host kills in the middle of an evaluation is not the submission's fault."""

import contextlib
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest

from harness import evaluate, eventually
from kerneljudge.settings import Settings
from kerneljudge_sandbox.compilers import _twice
from kerneljudge_sandbox.launcher import SandboxFailure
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


@pytest.mark.parametrize("victim", ["candidate", "builder"])
def test_a_process_that_the_host_kills_every_time_gives_no_verdict(judge, victim):
    source, name = {
        "candidate": (submission(top="ctypes.CDLL(None).prctl(15, b'waiting')\ntime.sleep(30)"), "waiting"),
        "builder": (building("0", f"{SLOW_TO_COMPILE}// {secrets.token_hex()}\n"), "ninja"),
    }[victim]
    seen = set()

    def kill_until_done():
        if (found := descendant(name)) and found.pid not in seen:
            seen.add(found.pid)
            with contextlib.suppress(psutil.Error, AttributeError):  # It may have ended, and have no parent.
                (found if victim == "candidate" else found.parent()).kill()
        return judged.done()

    with ThreadPoolExecutor(1) as pool:
        judged = pool.submit(evaluate, judge, source)
        eventually(kill_until_done)
    with pytest.raises(SandboxFailure, match="keeps killing"):
        judged.result()


@pytest.mark.parametrize(
    "forward",
    [
        "raise RuntimeError('ptxas failed with error code -9; died with <Signals.SIGKILL: 9>')",
        "import subprocess; raise subprocess.CalledProcessError(-9, 'ptxas')",
        "os.kill(os.getpid(), 9)",
        "os.killpg(0, 15)",
        "import signal; signal.raise_signal(15)",
        "os.system(f'kill -9 {os.getpid()}'); return x",
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (0, 0)); sum(range(10**8))",
        "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETSIG, 9); return x",
    ],
)
def test_a_submission_cannot_earn_another_evaluation(judge, forward):
    with mock.patch.object(judge._host, "start_candidate", wraps=judge._host.start_candidate) as candidates:
        result = evaluate(judge, submission(forward))
    assert (result.score, candidates.call_count) == (0, 1), result.message


def test_a_step_of_tritons_is_run_again_only_if_a_program_failed():
    killed = subprocess.CalledProcessError(-9, "ptxas")
    assert _twice(mock.Mock(side_effect=[killed, "kernel"], __name__="compile"))() == "kernel"
    with pytest.raises(ValueError, match="error code -9"):
        _twice(mock.Mock(side_effect=[ValueError("error code -9"), "kernel"], __name__="compile"))()
