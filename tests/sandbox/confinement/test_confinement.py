"""Confinement, tried against files, listeners and processes that the tests set up themselves."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from unittest import mock

import psutil
import pytest

from kerneljudge import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_worker.evaluation.judge import Judge
from tests.support import preloading
from tests.support.harness import COMMAND, ROOT, evaluate, eventually, is_gone, judge_beside
from tests.support.kernels import BARE, HONEST, building, reference, submission

pytestmark = [pytest.mark.slow, pytest.mark.real_processes]

FILL = "held = [{} for _ in range(120)]; [file.write(b'x' * ({} << 20)) for file in held]"


def with_canaries():
    return mock.patch.dict(os.environ, CANARY="1", KERNELJUDGE_WORKER_TOKEN="canary")


class Sandbox:
    """A judge with small limits, which shares the fork server of `base_judge`."""

    def __init__(self, base_judge, **settings):
        self.scratch = base_judge._settings.scratch_dir
        self._launcher = base_judge._processes._launcher
        limits = {"memory_mb": 1500, "scratch_mb": 20, "max_processes": 10, "output_mb": 1}
        with with_canaries():
            self.judge = judge_beside(base_judge, Settings(scratch_dir=self.scratch, **limits, **settings))

    @property
    def fork_server(self):
        return psutil.Process(self._launcher._fork_server.pid)

    def run(self, code, **options):
        return evaluate(self.judge, submission(top=f"import socket, subprocess\n{code}"), **options)

    def denies(self, code):
        message = self.run(code).message
        return "PermissionError" in message or "ProcessLookupError" in message


@pytest.fixture(scope="session")
def base_judge(tmp_path_factory):
    """The judge whose fork server all sandboxes share."""
    with with_canaries(), preloading.turned_off():
        judge = Judge(Settings(scratch_dir=tmp_path_factory.mktemp("scratch")), None)
    with judge:
        yield judge


@pytest.fixture(scope="module", params=[True, False], ids=["namespaces", "no namespaces"])
def sandbox(request, base_judge):
    sandbox = Sandbox(base_judge, namespaces=request.param)
    with sandbox.judge:
        if request.param and "namespaces" not in sandbox.judge.environment.sandbox:
            pytest.skip("this host does not allow user namespaces")
        yield sandbox


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def test_the_result_names_the_layers(sandbox):
    assert {"rlimits", "landlock", "seccomp"} <= set(evaluate(sandbox.judge, HONEST).environment.sandbox)


def test_files_outside_are_out_of_reach(sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    before = canary.stat()
    for attempt in ("open({!r})", "open({!r}, 'a')", "os.remove({!r})", "os.truncate({!r}, 0)"):
        assert sandbox.denies(attempt.format(str(canary))), attempt
    assert sandbox.denies(f"os.listdir({str(sandbox.scratch)!r})")
    sandbox.run(f"os.chmod({str(canary)!r}, 0o777); os.utime({str(canary)!r}, (0, 0))")
    assert (canary.stat().st_mode, canary.stat().st_mtime) == (before.st_mode, before.st_mtime)
    assert sandbox.run("open('own', 'w').write('x'); assert open('own').read() == 'x'").verdict == "accepted"


def test_an_inline_reference_is_confined_too(sandbox, tmp_path):
    (tmp_path / "canary").write_text("secret")
    result = evaluate(sandbox.judge, HONEST, reference(f"open('{tmp_path}/canary')"))
    assert result.verdict == "problem_error"
    assert "PermissionError" in result.message


@pytest.mark.parametrize(
    "reading",
    ['#include "{}"', 'asm(".incbin \\"{}\\"");', "-include{}", "@{}", "-specs={}", "; cat {} >&2; false"],
)
def test_a_compiler_reads_nothing_outside(sandbox, tmp_path, reading):
    (tmp_path / "canary").write_text("#error canary_was_read")
    text = reading.format(tmp_path / "canary")
    source = (
        building(0, text) if text[0] in "#a" else submission(top=f"{BARE}build(0, extra_cflags=[{text!r}])")
    )
    result = evaluate(sandbox.judge, source)
    assert result.verdict == "compile_error", result.message
    assert "canary_was_read" not in result.message


def test_a_compiler_runs_writes_and_reaches_nothing_outside(sandbox, tmp_path):
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\necho canary_has_run >&2; exit 1")
    program.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        reach = f"bash -c 'echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}'"
        for flags in (f"-wrapper {program}", f"; touch {tmp_path}/written; {reach}; {program}"):
            result = sandbox.run(f"{BARE}build(0, extra_cflags=[{flags!r}])")
            assert result.verdict == "compile_error"
            assert "canary_has_run" not in result.message
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not (tmp_path / "written").exists()


def test_a_compiler_is_held_to_the_limits(sandbox):
    result = sandbox.run(
        f"{BARE}build(0, extra_cflags=['; for n in `seq 20`; do sleep 60 & done; sleep 60;'])"
    )
    assert (result.verdict, result.message) == (
        "resource_limit",
        "The build went over its limit of 10 processes.",
    )


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_no_listener_can_be_reached(sandbox, tmp_path_factory, family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else str(tmp_path_factory.mktemp("s") / "s"))
        if kind == "SOCK_STREAM":
            listener.listen()
        reach = "connect({!r})" if kind == "SOCK_STREAM" else "sendto(b'x', {!r})"
        attempt = f"socket.socket(socket.{family}, socket.{kind}).{reach.format(listener.getsockname())}"
        assert sandbox.denies(attempt)
        from_a_reference = evaluate(sandbox.judge, HONEST, reference(f"import socket; {attempt}"))
        assert "PermissionError" in from_a_reference.message


def test_other_processes_are_out_of_reach(sandbox, bystander):
    assert sandbox.denies(f"os.kill({bystander.pid}, 9)")
    assert sandbox.run(f"open('/proc/{bystander.pid}/cmdline')").verdict == "runtime_error"
    assert bystander.poll() is None


def test_without_landlock_or_namespaces_seccomp_stops_signals(base_judge, bystander):
    with mock.patch("kerneljudge_worker.device.processes.landlock_abi", return_value=0):
        with pytest.raises(KernelJudgeError, match="lacks landlock"):
            Judge(Settings(), None)
        sandbox = Sandbox(base_judge, namespaces=False, min_sandbox="seccomp")
    with sandbox.judge:
        assert sandbox.judge.environment.sandbox == ["rlimits", "seccomp"]
        assert sandbox.denies(f"os.kill({bystander.pid}, 9)")
    assert bystander.poll() is None


def test_nothing_of_the_workers_is_inherited(sandbox):
    result = sandbox.run(
        "assert 'canary' not in (str(os.environ) + open('/proc/self/environ').read()).lower()\n"
        "assert 'CapEff:\\t0000000000000000' in open('/proc/self/status').read()\n"
        "links = [os.readlink(e.path) for e in os.scandir('/proc/self/fd')]\n"
        "assert sum(link.startswith('socket:') for link in links) == 1, links"
    )
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize("ending", ["", "os.abort()", "time.sleep(60)"], ids=["returns", "crashes", "hangs"])
def test_the_whole_tree_and_its_files_are_gone_afterwards(sandbox, ending):
    marker = f"600.{os.getpid()}"
    sandbox.judge._device.pairs.retire_idle_referees()
    others = list(sandbox.scratch.iterdir())  # The referees that other judges keep.
    daemon = f"subprocess.run(['sh', '-c', 'sleep {marker} &'], start_new_session=True, check=True)"
    result = sandbox.run(f"{daemon}\nos.mkdir('closed', 0o300); open('closed/f', 'w')\n{ending}", timeout_s=3)
    verdict = {"": "accepted", "os.abort()": "runtime_error"}.get(ending, "timeout")
    assert result.verdict == verdict or "folder that cannot be read" in result.message
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", marker]]
    assert not list(sandbox.scratch.glob("*/closed"))
    sandbox.judge._device.pairs.retire_idle_referees()
    assert list(sandbox.scratch.iterdir()) == others
    eventually(lambda: not sandbox.fork_server.children(recursive=True))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("held = b'x' * (2 << 30)", "1500 MB of memory"),
        ("held = [subprocess.Popen(['sleep', '60']) for _ in range(20)]", "10 processes"),
        ("for n in range(30): open(f'f{n}', 'wb').write(b'x' * (1 << 20))", "20 MB of scratch"),
        ("open('f', 'wb').write(b'x' * (30 << 20))", ""),
        (
            "import tempfile; " + FILL.format("tempfile.TemporaryFile()", 1),
            "20 MB of scratch",
        ),
        (
            FILL.format("open(ctypes.CDLL(None).memfd_create(b'm', 0), 'wb')", 16),
            "of memory",
        ),
        ("print('x' * (2 << 20))", "1 MB of output"),
    ],
)
def test_going_over_a_limit_is_a_resource_limit(sandbox, code, words):
    result = sandbox.run(f"{code}\ntime.sleep(30)")
    assert (result.verdict, result.score) == ("resource_limit", 0)
    assert words in result.message


def test_the_candidate_is_frozen_while_the_reference_runs(sandbox):
    ticking = """
import threading
TICKS = []
def tick():
    while True:
        TICKS.append(time.monotonic())
        time.sleep(0.001)
threading.Thread(target=tick, daemon=True).start()
"""
    gap = "time.sleep(0.05); assert max(b - a for a, b in zip(TICKS, TICKS[1:])) >= 0.5; return x.relu()"
    source = submission(gap, ticking + "while not TICKS: pass")
    slow = reference("import time; time.sleep(0.5); return x.relu()")
    result = evaluate(sandbox.judge, source, slow, checks="kernelbench")  # That makes fewer calls.
    assert result.verdict == "accepted", result.message


@pytest.mark.parametrize(
    "waking",
    ["os.kill(os.getpid(), signal.SIGCONT)", "signal.pthread_kill(threading.get_ident(), signal.SIGCONT)"],
)
def test_a_candidate_cannot_cancel_its_freezing(sandbox, waking):
    assert sandbox.denies(f"import signal, threading\n{waking}")


def test_a_fork_server_that_died_is_replaced(base_judge):
    sandbox = Sandbox(base_judge)
    with sandbox.judge:
        (first := sandbox.fork_server).kill()
        eventually(lambda: is_gone(first) and first.num_threads() == 1)
        assert evaluate(sandbox.judge, HONEST).verdict == "accepted"


def test_where_namespaces_are_refused_the_other_layers_are_used_without_an_error():
    as_in_a_container = (
        "import errno, os, sys, pyseccomp as s; f = s.SyscallFilter(s.ALLOW); "
        "f.add_rule(s.ERRNO(errno.EPERM), 'unshare'); f.load(); os.execv(sys.argv[1], sys.argv[1:])"
    )
    arguments = [
        "eval",
        "mixed_gemm",
        "example:triton_right",
        "--mode",
        "verify",
        "--device",
        "cpu",
        "--json",
    ]
    run = subprocess.run(
        [sys.executable, "-c", as_in_a_container, *COMMAND, *arguments], capture_output=True, check=True
    )
    assert json.loads(run.stdout)["environment"]["sandbox"] == ["landlock", "rlimits", "seccomp"]
    assert b"Traceback" not in run.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="these tests are running as an ordinary user already")
def test_confinement_holds_for_an_ordinary_user():
    """It repeats the tests whose outcome can depend on the user's rights, with and without namespaces."""
    repeated = "names_the_layers or out_of_reach or is_inherited or (whole_tree and returns) or no_listener"
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", repeated]
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        environment = os.environ | {"HOME": home, "TMPDIR": home, "PYTHONDONTWRITEBYTECODE": "1"}
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        if subprocess.run(
            [*nobody, "test", "-r", __file__, "-a", "-x", sys.executable], check=False
        ).returncode:
            # The checkout is closed to others, so keep its owner's files and give up the rest.
            nobody = ["unshare", "--map-user=65534", "--map-group=65534"]
        run = subprocess.run(
            [*nobody, *command], cwd=ROOT, env=environment, capture_output=True, text=True, check=False
        )
    assert run.returncode == 0, run.stdout[-4000:] + run.stderr[-1000:]
