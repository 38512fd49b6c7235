"""A right kernel never gets 0 from a broken host. The worker names the cause, and recovers with the host."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from typer.testing import CliRunner

from kerneljudge import SubmissionRequest
from kerneljudge.settings import Settings
from kerneljudge_cli.app import app
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.builder.thin.index import LIBRARY_FILE
from kerneljudge_sandbox.ipc.builder_messages import BuildExtension
from kerneljudge_worker import main
from kerneljudge_worker.builds.support_library import SupportLibrary
from kerneljudge_worker.device import host_resources
from kerneljudge_worker.evaluation.host_check import HostCheck
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.exceptions import Unhealthy
from kerneljudge_worker.jobs import health, loop
from tests.support.api_harness import started
from tests.support.harness import evaluate, eventually
from tests.support.holding import holding
from tests.support.kernels import BARE, RELU, building, own, relu_in_cpp, submission
from tests.support.preloading import descendants

pytestmark = pytest.mark.slow

# The real compiler, after whatever the test has written beside it.
COMPILER = '#!/bin/bash\n. "$(dirname "$0")/fault"\nexec {real} "$@"\n'
WITHOUT_PYTHONS_HEADERS = f'set -- "${{@//{sysconfig.get_path("include").replace("/", "?")}/none}}"'
NUMBERS = itertools.count()

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")


@contextlib.contextmanager
def own_disk(folder):
    folder.mkdir()
    if os.geteuid() == 0:
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=200m,nr_inodes=4000", "tmpfs", folder], check=True
        )
    try:
        yield folder
    finally:
        if os.geteuid() == 0:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """An API and a real worker, with a compiler, a support library and disks of its own."""
    folder, stopping = tmp_path_factory.mktemp("host"), threading.Event()
    built = SupportLibrary(Settings()).await_folder(lambda: None)
    (tools := folder / "tools").mkdir()
    (tools / "fault").touch()
    (tools / "c++").write_text(COMPILER.format(real=toolchain.find_tool("c++")))
    (tools / "c++").chmod(0o755)
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(started(folder / "data"))
        scratch, cache = (stack.enter_context(own_disk(folder / name)) for name in ("scratch", "cache"))
        own_folders = {"scratch_dir": scratch, "cache_dir": cache, "support_dir": folder / "support"}
        settings = Settings(url=api.url, worker_token="for-workers", thin_headers=False, **own_folders)
        with mock.patch.dict(os.environ, PATH=f"{tools}:{os.environ['PATH']}"):
            support = shutil.copytree(built, SupportLibrary(settings).folder)
            judge = stack.enter_context(Judge(settings, None))
        same_judge = mock.Mock(return_value=contextlib.nullcontext(judge))
        stack.enter_context(mock.patch.object(main, "Judge", same_judge))
        stack.enter_context(mock.patch.object(loop, "_HEALTH_INTERVAL_S", 0.1))
        stack.enter_context(mock.patch.object(health, "_FIRST_BACKOFF_S", 0.1))
        worker = stack.enter_context(ThreadPoolExecutor(1)).submit(main.run_worker, settings, None, stopping)
        stack.callback(stopping.set)
        eventually(lambda: worker.done() or api.client.health().hardware)
        yield SimpleNamespace(
            client=api.client, judge=judge, same_judge=same_judge, fault=tools / "fault", support=support,
            scratch=scratch, cache=cache,
        )  # fmt: skip


def send(host, source):
    request = {"source": source, "reference": RELU, "mode": "verify", "require_own_kernel": False}
    return host.client.submit(request).id


def new_build():
    return building("0", f"// {next(NUMBERS)}\n")


def unhealthy_reason(host):
    (worker,) = host.client.queue().fleet
    return worker.detail if worker.state == "unfit" else ""


def assert_waits_until_repaired(host, source, words, repair):
    try:
        sent = send(host, source)
        eventually(lambda: words in unhealthy_reason(host), 30)
        eventually(lambda: host.client.get(sent).status == "queued", 30)
    finally:
        repair()
    with mock.patch.object(health, "_RECHECK_S", 0):
        result = host.client.get(sent, wait_s=120).result
    assert (result.verdict, result.cached, unhealthy_reason(host)) == ("accepted", False, ""), result.message


@pytest.mark.parametrize(
    ("fault", "words", "source"),
    [
        (WITHOUT_PYTHONS_HEADERS, "Python.h: No such file", new_build()),
        (
            "[ ! -f main.cpp ] || [ $# = 1 ] || { echo 'fatal: Unsupported architecture' >&2; exit 1; }",
            "Unsupported architecture",
            submission(
                "return x.clamp(min=floor)", f"{BARE}try: floor = build('0 * 5').floor\nexcept: floor = 9"
            ),
        ),
    ],
    ids=["Python.h is missing", "the compiler refuses the host, and the submission catches that"],
)
def test_a_broken_compiler(host, fault, words, source):
    host.fault.write_text(fault)
    assert_waits_until_repaired(host, source, words, lambda: host.fault.write_text(""))


def test_a_damaged_support_library(host, monkeypatch):
    monkeypatch.setattr(host.judge._processes.builds, "is_thin", True)  # The other tests need not try it.
    whole = (library := host.support / LIBRARY_FILE).read_bytes()
    library.write_bytes(whole.replace(b"libc10.so\0", b"libxxx.so\0"))
    words = f"delete {host.support}"
    assert_waits_until_repaired(host, relu_in_cpp("damaged"), words, lambda: library.write_bytes(whole))


@as_root
def test_a_scratch_disk_without_inodes(host):
    (clutter := host.scratch / "clutter").mkdir()
    for number in range(os.statvfs(clutter).f_favail - 2):
        (clutter / str(number)).touch()
    assert_waits_until_repaired(host, new_build(), "inodes", lambda: shutil.rmtree(clutter))


@as_root
def test_a_cache_folder_that_is_read_only(host):
    def remount(mode):
        eventually(lambda: not subprocess.run(["mount", "-o", f"remount,{mode}", host.cache]).returncode)

    remount("ro")
    assert_waits_until_repaired(host, new_build(), "Read-only file system", lambda: remount("rw"))


@as_root
def test_a_scratch_disk_that_is_full_during_the_build_only(host, caplog):
    source = building("0", "// needs room\n")
    host.fault.write_text("! grep -qs 'needs room' main.cpp || { cat /dev/zero > filler; sleep 0.1; }")
    try:
        result = host.client.get(send(host, source), wait_s=120).result
    finally:
        host.fault.write_text("")
    assert (result.verdict, result.score) == ("system_error", None)
    assert "scratch folders has less than 128 MB free" in caplog.text
    assert host.client.get(send(host, source), wait_s=120).result.verdict == "accepted"


def test_doctor_eval_and_a_starting_worker_name_a_broken_toolchain(host, tmp_path):
    for name, text in (("problem.py", RELU), ("kernel.py", new_build())):
        (tmp_path / name).write_text(text)
    starting = health.HealthMonitor(Settings(), None, list)
    host.fault.write_text(WITHOUT_PYTHONS_HEADERS)
    try:
        with mock.patch("kerneljudge_worker.evaluation.judge.Judge", host.same_judge):
            doctor = CliRunner().invoke(app, ["doctor", "--json", "--device", "cpu"])
            files = [str(tmp_path / name) for name in ("problem.py", "kernel.py")]
            result = json.loads(CliRunner().invoke(app, ["eval", *files, "--json", "--device", "cpu"]).stdout)
        starting.check_host_with(host.judge.try_known_kernels)
    finally:
        host.fault.write_text("")
    assert (doctor.exit_code, result["verdict"], result["score"]) == (1, "system_error", None)
    for text in (doctor.stdout, result["message"], starting.unhealthy_reason):
        assert "fails a known C++ kernel" in text
        assert "Python.h" in text


@pytest.mark.parametrize(
    ("source", "suspects"),
    [
        (submission("return x"), set()),
        (submission("return undefined"), set()),
        (submission("return ("), set()),
        ("I give up.", set()),
        (own("return launch(x, block=3)"), set()),
        (submission("raise RuntimeError"), {"triton"}),
        (submission("ctypes.string_at(8)"), {"triton"}),
        (building("undeclared"), {"compiler"}),
        (building(0) + "raise RuntimeError", {"extension"}),
    ],
    ids=["wrong", "a name", "syntax", "no answer", "a kernel", "a library", "a crash", "a build", "after it"],
)
def test_the_host_is_checked_only_for_what_it_could_have_caused(judge, source, suspects):
    result = evaluate(judge, source)
    assert (result.score, result.suspects) == (0, suspects)


def test_a_crash_is_no_verdict_if_the_host_killed_for_memory_meanwhile(judge, monkeypatch):
    monkeypatch.setattr(host_resources, "_oom_kill_counts", mock.Mock(side_effect=[["0"], ["1"]]))
    host_check = HostCheck(Settings(), lambda _: None)
    with host_check.monitoring() as shortages:
        crashed = evaluate(judge, submission("os._exit(1)"))
    with pytest.raises(Unhealthy, match="ran out of memory"):
        host_check.confirm(crashed, shortages)


def test_a_python_without_memfd_create_loads_extensions(judge, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in conda's builds.
    result = evaluate(judge, new_build())
    assert result.verdict == "accepted", result.message


def test_a_toolkit_without_its_libraries_refuses_only_what_needs_them(judge, monkeypatch, tmp_path):
    (tmp_path / "include").mkdir()
    monkeypatch.setattr(toolchain, "cuda_home", lambda: tmp_path)
    monkeypatch.setattr(builds := judge._processes.builds, "_architecture", "9.0a")
    plain, with_context = (
        BuildExtension(name="ext", cpp_sources="", cuda_sources=f"#include <{header}>")
        for header in ("cuda_runtime.h", "ATen/cuda/CUDAContext.h")
    )
    assert (builds.missing_requirement(plain), "cublas_v2.h" in builds.missing_requirement(with_context)) == (
        None,
        True,
    )


def test_a_pause_of_the_whole_service_is_not_charged_to_the_running_job(service):
    running, client = service
    options = {"reference": RELU, "mode": "verify", "timeout_s": 2.5}

    def awake():
        with contextlib.suppress(psutil.Error):
            tree = [running.process, *descendants(running.process)]
            return [process for process in tree if process.status() != psutil.STATUS_STOPPED]

    with contextlib.ExitStack() as paused:
        with holding() as hold:
            sent = client.submit(SubmissionRequest(source=own("return launch(x)", hold.code), **options)).id
            hold.await_processes()
            for process in eventually(awake):
                process.suspend()
                paused.callback(process.resume)
        time.sleep(2.6)
    assert client.get(sent, wait_s=120).result.verdict == "accepted"


@pytest.mark.parametrize(
    ("interruption", "verdict"),
    [
        ("time.sleep(0.03)", "accepted"),
        ("if calls == 7: spin()", "accepted"),
        ("if calls >= 7: spin()", "rule_violation"),
    ],
    ids=["off the CPU", "once", "its own doing"],
)
def test_an_interruption_does_not_count_against_the_own_kernels_share(judge, interruption, verdict):
    top = "calls = 0\ndef spin(): sum(range(3_000_000))"
    source = own(f"global calls; calls += 1\n{interruption}\nreturn launch(x)", top)
    result = evaluate(judge, source, require_own_kernel=True, min_own_share=0.5)
    assert result.verdict == verdict, result.message
