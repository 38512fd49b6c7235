"""The worker's health checks, which decide whether it should take jobs."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from kerneljudge.settings import Settings
from kerneljudge_worker.device.foreign_processes import ForeignProcesses
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.host_check import HostCheck, TryKnownKernels
from kerneljudge_worker.evaluation.result import ProvisionalResult
from kerneljudge_worker.evaluation.state import Toolchain
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned, Unhealthy

_log = logging.getLogger(__name__)

_RECHECK_S = 10
_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 2, 60


class HealthMonitor:
    """The worker's state of health.

    A worker is unhealthy while its host fails the host check, while a foreign process uses its GPU, and for a
    while after an attempt has failed. `on_change` is called whenever the reason changes.
    """

    def __init__(self, settings: Settings, gpu: Gpu | None, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self.host_check = HostCheck(settings, lambda _: None)  # Without a judge, it checks only the folders.
        self._foreign_processes = ForeignProcesses(gpu) if gpu and not settings.shared_gpu else None
        self._foreign_use: str | None = None
        self._backoff_s, self._backoff_until = 0.0, -float("inf")
        self._reported_reason: str | None = None
        self._on_change = on_change
        self._threads_on_device: set[int] = set()
        self._used_since_poll = False

    @property
    def unhealthy_reason(self) -> str | None:
        """Why the worker must take no job, or None if it may."""
        backing_off = "Its last attempt failed." if time.monotonic() < self._backoff_until else None
        return self.host_check.fault or self._foreign_use or backing_off

    def check_host_with(self, try_known_kernels: TryKnownKernels) -> None:
        """Add a judge's known kernels to the host check, and run them at once."""

        def try_on_device(toolchain: Toolchain) -> str | None:
            self._used_since_poll = True
            return try_known_kernels(toolchain)

        self.host_check = HostCheck(self._settings, try_on_device)
        self.poll()

    def poll(self) -> None:
        """Bring `unhealthy_reason` up to date. Call it every few seconds."""
        was_idle = not (self._threads_on_device or self._used_since_poll)
        self._used_since_poll = bool(self._threads_on_device)
        self._foreign_use = (
            self._foreign_processes.poll(is_idle=was_idle) if self._foreign_processes else None
        )
        self.host_check.recheck(_RECHECK_S)
        self._report_change()

    def poll_until_settled(self) -> None:
        """Poll until any foreign process that was seen is either confirmed or gone."""
        self.poll()
        while self._foreign_processes and self._foreign_processes.is_unconfirmed:
            time.sleep(1)
            self.poll()

    @contextlib.contextmanager
    def using_device(self) -> Iterator[None]:
        """Mark the GPU's load during the block as ours, so that it is not taken for a foreign process's."""
        self._threads_on_device.add(threading.get_ident())
        try:
            yield
        finally:
            self._used_since_poll = True
            self._threads_on_device.discard(threading.get_ident())

    @contextlib.contextmanager
    def backing_off_on_failure(self, task: Task) -> Iterator[None]:
        """Take no job for a while if the block fails unexpectedly. A block that succeeds ends the back-off.

        A broken worker fails quickly, and so would otherwise use up the attempts of the whole queue.
        """
        try:
            yield
        except (Abandoned, Unhealthy):
            raise
        except Exception:
            # A request's own reference can fail on purpose, so it must not lengthen the back-off.
            if task.request.reference is None:
                self._backoff_s = min(2 * self._backoff_s or _FIRST_BACKOFF_S, _MAX_BACKOFF_S)
            self._backoff_until = time.monotonic() + (self._backoff_s or _FIRST_BACKOFF_S)
            raise
        finally:
            self._report_change()
        self._backoff_s, self._backoff_until = 0, -float("inf")

    def rule_out_foreign_processes(self, result: ProvisionalResult) -> None:
        """Raise `Unhealthy` if a foreign process on the GPU may have caused this refusal."""
        if result.suspects and self._foreign_use and self._foreign_processes:
            # What the last poll saw may have been this submission's own process.
            self._foreign_use = self._foreign_processes.poll(is_idle=False)
            if self._foreign_use:
                raise Unhealthy(self._foreign_use, hand_back=True)

    def _report_change(self) -> None:
        if (reason := self.unhealthy_reason) and reason != self._reported_reason:
            _log.error("Taking no work. %s", reason)
        elif self._reported_reason and not reason:
            _log.info("Taking work again.")
        if reason != self._reported_reason:
            self._on_change()
        self._reported_reason = reason
