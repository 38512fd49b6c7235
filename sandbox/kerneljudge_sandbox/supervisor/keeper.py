"""The unconfined parent of one confined process: it starts it, watches its limits and clears up after it.

Trusts the worker, at the other end of the lifeline. When the lifeline closes, for whatever reason, the whole
process tree is killed.
"""

import contextlib
import importlib
import os
import select
import shutil
import signal
import socket
import time
import traceback
from collections.abc import Callable

from kerneljudge_sandbox.confinement import linux
from kerneljudge_sandbox.confinement.apply import confine
from kerneljudge_sandbox.confinement.policy import Launch, ProcessEnded, Started, Unstarted
from kerneljudge_sandbox.ipc.channel import Channel, ChannelClosed
from kerneljudge_sandbox.supervisor.process_tree import Descendants
from kerneljudge_sandbox.supervisor.resource_usage import exceeded_limit

_LOOK_EVERY_S = 0.1
_OUTPUT_KEPT_BYTES = 1000


def fork(body: Callable[[], object]) -> int:
    """Run `body` in a child, which never returns into its parent's code."""
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            body()
            status = 0
        except ChannelClosed:
            pass
        except BaseException:  # noqa: BLE001 - the process's boundary
            traceback.print_exc()
        finally:
            os._exit(status)
    return pid


def keep(launch: Launch, lifeline: Channel, channel_file: int) -> None:
    linux.adopt_orphans()
    helpers = []
    if "namespaces" in launch.policy.layers:
        try:
            linux.unshare_users_and_pids()
        except OSError as error:
            lifeline.send(Unstarted(reason=str(error)))
            return
        helpers.append(fork(_be_init))
    output, output_end = os.pipe()
    pid = fork(lambda: _run_confined(launch, lifeline, channel_file, output_end))
    os.close(channel_file)
    os.close(output_end)
    try:
        lifeline.send(Started(pid=pid))
        ending = _watch(pid, launch, lifeline, output)
        if ending is not None:
            lifeline.send(ending)
            # The process is not reaped before this, so that the worker never signals a reused id.
            select.select([lifeline], [], [])
    finally:
        for victim in (pid, *helpers):
            _kill(victim)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        shutil.rmtree(launch.scratch, ignore_errors=True)


def _be_init() -> None:
    """A namespace's first process is deaf to most signals, so the confined one must be the second."""
    linux.die_with_parent()
    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        signal.pause()


def _run_confined(launch: Launch, lifeline: Channel, channel_file: int, output: int) -> None:
    os.setpgid(0, 0)
    linux.die_with_parent()
    os.dup2(output, 1)
    os.dup2(output, 2)
    # Open files escape every later rule.
    lifeline.close()
    os.closerange(3, channel_file)
    os.closerange(channel_file + 1, os.sysconf("SC_OPEN_MAX"))
    os.set_inheritable(channel_file, False)
    main = importlib.import_module(launch.module).main
    confine(launch.policy, launch.scratch)
    main(Channel(socket.socket(fileno=channel_file)))


def _watch(pid: int, launch: Launch, lifeline: Channel, output: int) -> ProcessEnded | None:
    """How the process ended, or None if the worker let go first."""
    exited = linux.open_process(pid)
    watched = [lifeline.fileno(), exited, output]
    printed, exceeded, next_look = b"", None, time.monotonic() + _LOOK_EVERY_S
    printed_bytes, descendants = 0, Descendants(os.getpid())
    while True:
        ready, _, _ = select.select(watched, [], [], _LOOK_EVERY_S)
        if lifeline.fileno() in ready:
            return None
        if output in ready:
            chunk = os.read(output, 1 << 20)
            printed = (printed + chunk)[-_OUTPUT_KEPT_BYTES:]
            printed_bytes += len(chunk)
            if not chunk:
                watched.remove(output)
        if exited in ready:
            break
        flooding = printed_bytes > launch.policy.limits.output_mb << 20
        if exceeded is None and (flooding or time.monotonic() >= next_look):
            if exceeded := exceeded_limit(launch, descendants, printed_bytes):
                _kill(pid)
            next_look = time.monotonic() + _LOOK_EVERY_S
    _kill(pid)
    info = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert info is not None
    status = info.si_status if info.si_code == os.CLD_EXITED else -info.si_status
    return ProcessEnded(status=status, exceeded=exceeded, output=printed.decode(errors="replace").strip())


def _kill(pid: int) -> None:
    for send in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError):
            send(pid, signal.SIGKILL)
