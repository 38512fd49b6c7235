"""Detection of a compiler, or any other child of a confined process, that the host has killed.

gcc reports a killed cc1plus as it does a syntax error, and a submission can fake any log or exit code. So the
worker attaches with ptrace, and trusts only what Linux tells it about how each descendant ended.
"""

import contextlib
import os
import signal
import threading
from pathlib import Path

from kerneljudge_sandbox.confinement import linux
from kerneljudge_sandbox.confinement.policy import KILLING_SIGNALS

_TRACED_BY_THIS_THREAD = 0x40000000 | 0x20000000  # __WALL | __WNOTHREAD
_SIGNAL_MASK = 0xFF
_STOPPED_WITH_ITS_PROCESS = 128 << 8 | signal.SIGSTOP  # PTRACE_EVENT_STOP


class KillTracer:
    """A thread that traces a process and its descendants, until they have all ended or it is stopped.

    They wait for it only when they get a signal, or start a process or a thread.
    """

    def __init__(self, pid: int) -> None:
        self.saw_a_kill = False
        self.is_allowed = True
        """Whether the host allows ptrace."""
        self._is_stopping = False
        attached = threading.Event()
        threading.Thread(target=self._run, args=(pid, attached), name="tracer", daemon=True).start()
        attached.wait()

    def stop(self) -> None:
        """Stop tracing.

        The thread ends at the next signal to a traced process, and Linux then detaches it from them all.
        """
        self._is_stopping = True

    def _run(self, pid: int, attached: threading.Event) -> None:
        try:
            linux.trace(pid)
            _trace_threads_and_descendants(pid)
        except OSError as error:
            self.is_allowed = isinstance(error, ProcessLookupError)
            return
        finally:
            attached.set()
        with contextlib.suppress(ChildProcessError):
            while (event := _next_event()) and not self._is_stopping:
                self._handle(event)

    def _handle(self, event: os.waitid_result) -> None:
        if event.si_code == os.CLD_TRAPPED:
            is_signal = event.si_status <= _SIGNAL_MASK
            with contextlib.suppress(ProcessLookupError):
                if event.si_status == _STOPPED_WITH_ITS_PROCESS:
                    linux.leave_stopped(event.si_pid)
                else:
                    linux.resume_traced(event.si_pid, event.si_status if is_signal else 0)
        else:
            self.saw_a_kill |= event.si_code == os.CLD_KILLED and event.si_status in KILLING_SIGNALS
            os.waitpid(event.si_pid, _TRACED_BY_THIS_THREAD)  # Its parent learns of its end only after this.


def _next_event() -> os.waitid_result | None:
    """Wait for an event. It stays pending, so that the signal which ends the tracing is still delivered."""
    return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | _TRACED_BY_THIS_THREAD)


def _trace_threads_and_descendants(pid: int) -> None:
    """Trace the existing threads and descendants of a process.

    Each is traced before its children are listed, so that none is missed.
    """
    parents = [pid]
    while parents:
        threads = Path(f"/proc/{parents.pop()}/task")
        with contextlib.suppress(OSError):  # It has ended.
            for thread in threads.iterdir():
                with contextlib.suppress(OSError):  # It has ended, or is traced already.
                    linux.trace(int(thread.name))
                with contextlib.suppress(OSError):
                    parents += map(int, (thread / "children").read_text().split())
