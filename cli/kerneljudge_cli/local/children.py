"""Starting and stopping child processes that do not outlive this one."""

import signal
import subprocess
from typing import IO

from kerneljudge_sandbox.confinement.linux import die_with_parent


def start_child(
    command: list[str], environment: dict[str, str] | None = None, log: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    """Starts a child process that is killed if this one dies.

    Call it from the main thread: the child is killed when the thread that started it ends.
    """
    return subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log or subprocess.DEVNULL,
        stderr=log,
        start_new_session=True,  # Ctrl-C then reaches only us, and we stop the children in order.
        preexec_fn=die_with_parent,
    )


def stop_children(children: list[subprocess.Popen[bytes]], timeout_s: float | None) -> None:
    """Sends SIGTERM to each child, and kills one that has not exited after waiting `timeout_s` for it."""
    for child in children:
        child.send_signal(signal.SIGTERM)
    for child in children:
        try:
            child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
