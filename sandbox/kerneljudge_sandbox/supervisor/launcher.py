"""The worker's side of the sandbox: starting confined processes, freezing them and ending them.

Trusts the warm parent and the keepers, and nothing that comes over a confined process's channel.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Self

import psutil
from pydantic import TypeAdapter

from kerneljudge.errors import KernelJudgeError
from kerneljudge_sandbox.confinement.policy import Launch, Policy, ProcessEnded, Started, Unstarted
from kerneljudge_sandbox.ipc.channel import BadMessage, Channel, ChannelClosed, DeadlineCheck
from kerneljudge_sandbox.supervisor.kill_tracer import KILLING_SIGNALS, Tracer

_START: TypeAdapter[Started | Unstarted] = TypeAdapter(Started | Unstarted)
_ENDING = TypeAdapter(ProcessEnded)
_START_S = 180  # The first start waits for torch's import, perhaps from a cold disk.
_EXIT_S = 5
_CLEAR_UP_S = 60
_FREEZE_S = 1


class SandboxFailure(KernelJudgeError):
    """The sandbox itself failed, which is never a submission's fault."""


def within(seconds: float, what: str) -> DeadlineCheck:
    """Patience for a step of our own."""
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise SandboxFailure(f"{what} took more than {seconds:g} s")

    return check


class ConfinedProcess:
    """One confined process and all of its descendants."""

    def __init__(self, channel: Channel, lifeline: Channel, scratch: Path) -> None:
        self.channel = channel
        self.scratch = scratch
        self.was_killed = False
        """Whether the host killed it or, while traced, a descendant. `ending` and `freeze` update this."""
        self._lifeline = lifeline
        self._pid: int | None = None
        self._tracer: Tracer | None = None

    def await_start(self) -> None:
        start = self._lifeline.receive(_START, within(_START_S, "starting a confined process"))
        if isinstance(start, Unstarted):
            raise SandboxFailure(start.reason)
        self._pid = start.pid

    def is_usable(self) -> bool:
        """While it waited it may have been killed, or its folder cleared away as an old temporary one."""
        return not self._lifeline.has_message() and self.scratch.is_dir()

    def trace(self) -> bool:
        """Watches for kills of its descendants, until it is next frozen. False if the host forbids that."""
        assert self._pid is not None
        self._tracer = self._tracer or Tracer(self._pid)
        return self._tracer.is_allowed

    def freeze(self) -> None:
        tracer, self._tracer = self._tracer, None
        saw_a_kill = tracer is not None and tracer.saw_a_kill
        if tracer is not None:
            tracer.stop()
        self._signal(signal.SIGSTOP)
        # Once it has ended, its keeper kills its descendants. So a kill counts only if it is still alive.
        if self._await_stop() and saw_a_kill:
            self.was_killed = True

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def ending(self) -> ProcessEnded:
        """How it ended. Call once, after its channel has closed; it is killed if it lingers."""
        try:
            try:
                ending = self._lifeline.receive(_ENDING, within(_EXIT_S, "exiting"))
            except SandboxFailure:
                self._signal(signal.SIGKILL)
                return self._lifeline.receive(_ENDING, within(_CLEAR_UP_S, "killing a confined process"))
        except ChannelClosed as error:
            raise SandboxFailure("a confined process's keeper died") from error
        self.was_killed |= -ending.status in KILLING_SIGNALS and not ending.exceeded
        return ending

    def without_scratch(self, text: str) -> str:
        """The process's own words, with paths made relative to its folder."""
        return text.replace(f"{self.scratch}/", "")

    def close(self) -> None:
        """Returns once every process is gone, and the scratch folder too."""
        if self._lifeline.fileno() < 0:
            return
        self._signal(signal.SIGKILL)
        self._pid = None
        try:
            with contextlib.suppress(ChannelClosed, BadMessage):
                self._lifeline.finish_sending()
                check_deadline = within(_CLEAR_UP_S, "clearing up a confined process")
                while True:
                    self._lifeline.receive(_ENDING, check_deadline)
        finally:
            self.channel.close()
            self._lifeline.close()
            if self.scratch.exists():  # Folders that are unreadable, or nested too deep for Python.
                subprocess.run(["chmod", "-Rf", "u+rwx", self.scratch], check=False)
                subprocess.run(["rm", "-rf", self.scratch], check=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _await_stop(self) -> bool:
        """False if it has ended, or does not stop in time."""
        deadline = time.monotonic() + _FREEZE_S
        with contextlib.suppress(psutil.Error):
            while self._pid is not None and time.monotonic() < deadline:
                status = psutil.Process(self._pid).status()
                if status in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    return status == psutil.STATUS_STOPPED
                time.sleep(0)
        return False

    def _signal(self, signum: int) -> None:
        if self._pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signum)


class Launcher:
    """Owns one warm parent, and starts another if it has died."""

    def __init__(self, modules: list[str], environment: dict[str, str], scratch_root: Path | None) -> None:
        self._modules = modules
        self._environment = environment
        self._scratch_root = scratch_root
        self._ordering = threading.Lock()
        self._parent, self._orders = self._start_parent()

    def launch(self, module: str, policy: Policy) -> ConfinedProcess:
        scratch = Path(tempfile.mkdtemp(prefix="kerneljudge-", dir=self._scratch_root)).resolve()
        lifeline, their_lifeline = socket.socketpair()
        channel, their_channel = socket.socketpair()
        process = ConfinedProcess(Channel(channel), Channel(lifeline), scratch)
        try:
            with their_lifeline, their_channel, self._ordering:
                if self._parent.poll() is not None:
                    self._orders.close()
                    self._parent, self._orders = self._start_parent()
                order = Launch(module=module, policy=policy, scratch=scratch)
                self._orders.send(order, their_lifeline.fileno(), their_channel.fileno())
            process.await_start()
        except BaseException as error:
            process.close()
            if isinstance(error, ChannelClosed):
                raise SandboxFailure("the warm parent could not start a confined process") from error
            raise
        return process

    def close(self) -> None:
        self._orders.close()
        self._parent.kill()
        self._parent.wait()

    def _start_parent(self) -> tuple[subprocess.Popen[bytes], Channel]:
        ours, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-u", "-m", "kerneljudge_sandbox.supervisor.fork_server"]
        with theirs:
            parent = subprocess.Popen(
                [*command, str(theirs.fileno()), *self._modules],
                env=self._environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # No terminal to reach, and no Ctrl-C before the worker is ready.
            )
        return parent, Channel(ours)
