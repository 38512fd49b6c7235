"""Whether this worker should take work just now: its host passes its checks, and its card is its own."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from kerneljudge.models.worker_protocol import Judgement
from kerneljudge.settings import Settings
from kerneljudge_worker.device.foreign_processes import ForeignProcesses
from kerneljudge_worker.device.nvml import Gpu
from kerneljudge_worker.evaluation.host_check import HostCheck, TryKnownKernels
from kerneljudge_worker.evaluation.suspects import Toolchain, Unconfirmed
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.exceptions import Abandoned, Unhealthy

_log = logging.getLogger(__name__)

_RECHECK_S = 10
_FIRST_REST_S, _LONGEST_REST_S = 2, 60


class HealthMonitor:
    def __init__(self, settings: Settings, gpu: Gpu | None, on_change: Callable[[], None]) -> None:
        self._settings = settings
        self._host = HostCheck(settings, lambda _: None)  # Until there is a judge, only the folders count.
        self._strangers = ForeignProcesses(gpu) if gpu and not settings.shared_gpu else None
        self._company: str | None = None
        self._rest_s, self._rests_until = 0.0, -float("inf")
        self._said: str | None = None
        self._on_change = on_change
        self._users: set[int] = set()
        self._was_used = False

    @property
    def trouble(self) -> str | None:
        """Why it must take no work."""
        failing = "Its last attempt failed." if time.monotonic() < self._rests_until else None
        return self._host.fault or self._company or failing

    def check_host_with(self, try_known_kernels: TryKnownKernels) -> None:
        """At once, and from now on."""

        def trying(toolchain: Toolchain) -> str | None:
            self._was_used = True
            return try_known_kernels(toolchain)

        self._host = HostCheck(self._settings, trying)
        self.look()

    def look(self) -> None:
        """Call every few seconds."""
        is_idle, self._was_used = not (self._users or self._was_used), bool(self._users)
        self._company = self._strangers.look(is_idle=is_idle) if self._strangers else None
        self._host.check_again(_RECHECK_S)
        self._say()

    def look_until_sure(self) -> None:
        self.look()
        while self._strangers and self._strangers.is_in_doubt:
            time.sleep(1)
            self.look()

    @contextlib.contextmanager
    def using_device(self) -> Iterator[None]:
        self._users.add(threading.get_ident())
        try:
            yield
        finally:
            self._was_used = True
            self._users.discard(threading.get_ident())

    def vouch_for(self, evaluate: Callable[[Task], Unconfirmed], task: Task) -> Judgement:
        """Raises `Unhealthy` in place of a verdict or an error that may be the host's doing."""
        try:
            judgement = self._host.confirmed(partial(self._evaluate_unless_crowded, evaluate, task))
        except (Abandoned, Unhealthy):
            raise
        except Exception:
            self._rest(is_ours=task.request.reference is None)
            raise
        finally:
            self._say()
        self._rest_s, self._rests_until = 0, -float("inf")
        return judgement

    def _evaluate_unless_crowded(self, evaluate: Callable[[Task], Unconfirmed], task: Task) -> Unconfirmed:
        judgement = evaluate(task)
        if judgement.suspects and self._company and self._strangers:
            self._company = self._strangers.look(is_idle=False)  # It may have been this submission.
            if self._company:
                raise Unhealthy(self._company, is_blameless=True)
        return judgement

    def _rest(self, *, is_ours: bool) -> None:
        """A broken worker fails quickly, and so would use up the attempts of the whole queue.

        A request's own reference can fail on purpose, so that does not make the rests longer.
        """
        if is_ours:
            self._rest_s = min(2 * self._rest_s or _FIRST_REST_S, _LONGEST_REST_S)
        self._rests_until = time.monotonic() + (self._rest_s or _FIRST_REST_S)

    def _say(self) -> None:
        if (trouble := self.trouble) and trouble != self._said:
            _log.error("Taking no work. %s", trouble)
        elif self._said and not trouble:
            _log.info("Taking work again.")
        if trouble != self._said:
            self._on_change()
        self._said = trouble
