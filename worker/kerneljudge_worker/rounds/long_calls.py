"""The limit on how long one step of a submission may keep the GPU busy.

Nobody can be timed while a kernel runs, and only the end of its process stops it. A call that takes more
than its share of `timeout_s` could never make all its calls in time, so it is ended early.
"""

import time
from collections.abc import Callable

from kerneljudge.models.results import Verdict
from kerneljudge_worker.device.contention import ContentionDetector
from kerneljudge_worker.device.lock import DeviceHandle
from kerneljudge_worker.exceptions import EndedInError, Refusal

_PROBE_EVERY_S = 1.5
_PATIENCE_S = 0.5
_MIN_LIMIT_S = 3


class LongCallGuard:
    """The guard of one instruction to a candidate on a GPU. Call `check` while waiting for the reply.

    `end_candidate` ends that process. Nothing that it reports is used.
    """

    def __init__(
        self,
        device_handle: DeviceHandle,
        contention: ContentionDetector,
        limit_s: float,
        end_candidate: Callable[[], None],
    ) -> None:
        self._device_handle = device_handle
        self._contention = contention
        self._limit_s = max(limit_s, _MIN_LIMIT_S)
        self._end_candidate = end_candidate
        self._phase_timer = device_handle.budgets.phase_timer
        self._probed_at_s = self._phase_timer.active_s

    def check(self) -> None:
        """Now and then, keep the candidate paused until the GPU has done all the work that is queued."""
        device_handle = self._device_handle
        if device_handle.held != "shared" or self._phase_timer.active_s < self._probed_at_s + _PROBE_EVERY_S:
            return
        with device_handle.paused():
            self._await_quiet(time.monotonic() + self._limit_s - _PROBE_EVERY_S)
        self._probed_at_s = self._phase_timer.active_s

    def _await_quiet(self, deadline: float) -> None:
        device_handle = self._device_handle
        patience_s = _PATIENCE_S
        while True:
            device_handle.hold("probing")
            is_last = time.monotonic() > deadline
            if self._contention.is_quiet(_PATIENCE_S if is_last else patience_s):
                return device_handle.postpone_turns(0)
            if is_last:
                break
            device_handle.postpone_turns(2 * _PATIENCE_S)  # Nobody can be timed, but all else can go on.
            time.sleep(_PATIENCE_S)
            patience_s = _PATIENCE_S / 4
        self._end_candidate()
        if not self._contention.is_quiet(_PATIENCE_S):
            raise EndedInError("the GPU stayed busy without its candidate")
        raise Refusal(
            Verdict.TIMEOUT,
            f"One call kept the GPU busy for about {self._limit_s:.3g} s and had not finished, so all of the "
            "calls could not be made within timeout_s.",
        )
