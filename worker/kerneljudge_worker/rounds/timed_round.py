"""The calls of a timed round, during which every other evaluation is paused."""

import time

from kerneljudge_sandbox.ipc.candidate_messages import CallsFinished, Done, RunCalls
from kerneljudge_sandbox.ipc.referee_messages import StartClock, StopClock
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.exceptions import Refusal, RoundStalled
from kerneljudge_worker.rounds.candidate_proxy import CandidateProxy
from kerneljudge_worker.rounds.referee_proxy import RefereeProxy

_PATIENCE_S = 1.0
_PATIENCE_FACTOR = 3


class TimedRound:
    """One round of timed calls. On the CPU it has no `sync_flags`.

    If it takes far longer than `expected_s`, as when a call hangs or compiles, the others go on. The calls
    then finish untimed, and `run` raises `RoundStalled`.
    """

    def __init__(
        self,
        referee: RefereeProxy,
        candidate: CandidateProxy,
        device_handle: DeviceHandle,
        sync_flags: int | None,
        expected_s: float,
    ) -> None:
        self._referee, self._candidate = referee, candidate
        self._device_handle = device_handle
        self._sync_flags = sync_flags
        self._patience_s = _PATIENCE_S + _PATIENCE_FACTOR * expected_s
        self._has_stalled = False
        self._elapsed_us = 0.0
        """The time from the candidate's thaw to its next freeze, which is a call's time on the CPU."""

    def run(self, run: RunCalls, files: list[int]) -> CallsFinished:
        """Have the calls made. The caller has the device lock's turn."""
        if self._sync_flags is not None:
            files = [*files, self._sync_flags]
            self._referee.ask(StartClock(), Done, files[-1:])
        started = time.perf_counter()

        def while_waiting() -> None:
            self._referee.check_is_alive()
            if self._device_handle.was_shared and time.perf_counter() - started > self._patience_s:
                self._give_up_turn()

        self._candidate.before_release = self._give_up_turn
        try:
            ran = self._candidate.run(run, files, while_waiting)
        except Refusal:
            self._give_up_turn()
            raise
        finally:
            self._candidate.before_release = lambda: None
        self._elapsed_us = (time.perf_counter() - started) * 1e6
        if self._has_stalled:
            raise RoundStalled
        return ran

    def elapsed_in_each(self, passes: int, ran: CallsFinished) -> list[float]:
        """Return the time of each pass on the CPU. The candidate's report only divides the total."""
        share = ran.backward_share or 0.5
        return (
            [self._elapsed_us] if passes == 1 else [self._elapsed_us * (1 - share), self._elapsed_us * share]
        )

    def _give_up_turn(self) -> None:
        if not self._has_stalled:
            self._has_stalled = True
            if self._sync_flags is not None:  # Its streams' waits would slow the others' context switches.
                self._referee.ask(StopClock(), Done)
            self._device_handle.hold("shared")
