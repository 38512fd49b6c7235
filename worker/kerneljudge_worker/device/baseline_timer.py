"""The worker's proxy of the baseline timer, the process that times all evaluations' baselines on a GPU."""

import contextlib
from collections.abc import Callable, Iterator

from kerneljudge_sandbox.ipc.baseline_timer_messages import (
    CALLS_TIMED,
    CONTENTION_PROBED,
    ContentionProbed,
    ProbeContention,
    TimeCalls,
)
from kerneljudge_sandbox.ipc.channel import ChannelClosed, DeadlineCheck
from kerneljudge_sandbox.supervisor.launcher import ConfinedProcess, SandboxFailure, deadline_after
from kerneljudge_worker.readiness import await_ready

_ANSWER_S = 5
_PROBE_S = 60


class BaselineTimer:
    """The owner of the baseline timer, which it starts when it is needed.

    Only the evaluation that has the device lock's turn may use it.
    """

    def __init__(self, start: Callable[[], ConfinedProcess]) -> None:
        self._start = start
        self._process: ConfinedProcess | None = None

    def time(
        self, calls: TimeCalls, sync_flags: int, make_calls: Callable[[DeadlineCheck], object]
    ) -> list[float]:
        """Return the clock's readings for the calls that `make_calls` has a referee make.

        It is given a check to call while it waits, since the referee's calls never end without the timer.
        """
        with self._using() as process:

            def check_is_alive() -> None:
                if process.has_ended:
                    raise SandboxFailure("the baseline timer has ended")

            process.channel.send(calls, sync_flags)
            make_calls(check_is_alive)
            return process.channel.receive(
                CALLS_TIMED, deadline_after(_ANSWER_S, "timing a baseline")
            ).readings_us

    def probe(self) -> ContentionProbed:
        """Run the contention probe once."""
        with self._using() as process:
            process.channel.send(ProbeContention())
            return process.channel.receive(CONTENTION_PROBED, deadline_after(_PROBE_S, "probing the GPU"))

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.close()

    @contextlib.contextmanager
    def _using(self) -> Iterator[ConfinedProcess]:
        try:
            yield self._ready_process()
        except BaseException as error:
            self.close()  # It may be waiting for a call that will never come.
            if isinstance(error, ChannelClosed):
                raise SandboxFailure("the baseline timer has ended") from error
            raise

    def _ready_process(self) -> ConfinedProcess:
        if self._process is None or self._process.has_ended:
            self.close()
            self._process = self._start()
            await_ready(self._process, "baseline timer")
        return self._process
