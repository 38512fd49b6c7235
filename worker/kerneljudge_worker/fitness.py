"""Whether this worker can judge just now: its card is well and its own, and its disk has room."""

import contextlib
import logging
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator

from kerneljudge.results import Result, Verdict
from kerneljudge.settings import Settings
from kerneljudge_worker.devices import Gpu
from kerneljudge_worker.outcomes import OF_SCARCITY, Abandoned, Unfit
from kerneljudge_worker.strangers import Strangers
from kerneljudge_worker.task import Task

_log = logging.getLogger(__name__)

_RECHECK_S = 15
_FIRST_REST_S, _LONGEST_REST_S = 2, 60
_OF_THE_CARD = re.compile(r"cuda|cublas|cudnn|signal", re.IGNORECASE)  # It asks for a check, never a verdict.


class Fitness:
    def __init__(self, settings: Settings, gpu: Gpu | None, on_change: Callable[[], None]) -> None:
        self.check_device: Callable[[], str | None] | None = None
        """Runs a known kernel, and says what went wrong."""
        self._settings = settings
        self._strangers = Strangers(gpu) if gpu and not settings.shared_gpu else None
        self._sickness: str | None = None
        self._company: str | None = None
        self._lack: str | None = None
        self._checked_at = -float("inf")
        self._rest_s, self._rests_until = 0.0, -float("inf")
        self._checking = threading.Lock()
        self._said: str | None = None
        self._on_change = on_change
        self._users: set[int] = set()
        self._was_used = False

    @property
    def trouble(self) -> str | None:
        """Why it must take no work."""
        failing = "Its last attempt failed." if time.monotonic() < self._rests_until else None
        return self._sickness or self._company or self._lack or failing

    def look(self) -> None:
        """Call every few seconds."""
        self._lack = self._lack_of_room()
        is_idle, self._was_used = not (self._users or self._was_used), bool(self._users)
        self._company = self._strangers.look(is_idle=is_idle) if self._strangers else None
        if self._sickness and time.monotonic() - self._checked_at > _RECHECK_S:
            self._check()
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

    def vouch_for(self, evaluate: Callable[[Task], Result], task: Task) -> Result:
        """Raises `Unfit` in place of a verdict or an error that may be the host's doing."""
        try:
            result = evaluate(task)
        except Abandoned:
            raise
        except Exception:
            self._after_fault(is_of_the_card=True)
            self._rest(is_ours=task.request.reference is None)
            raise
        self._rest_s, self._rests_until = 0, -float("inf")
        if not result.is_accepted:
            is_crash = result.verdict is Verdict.RUNTIME_ERROR and bool(_OF_THE_CARD.search(result.message))
            self._after_fault(
                is_of_the_card=is_crash or result.verdict in (*OF_SCARCITY, Verdict.PROBLEM_ERROR)
            )
        return result

    def _after_fault(self, *, is_of_the_card: bool) -> None:
        self._lack = self._lack_of_room()
        if self._company and self._strangers:  # It may have been this submission, in disguise.
            self._company = self._strangers.look(is_idle=False)
        if is_of_the_card and not self._company:
            self._check()
        self._say()
        if excuse := self._lack or (self._company if is_of_the_card else None):
            raise Unfit(excuse, is_blameless=True)
        if self._sickness:
            raise Unfit(self._sickness, is_blameless=False)  # A kernel may break every card that it meets.

    def _rest(self, *, is_ours: bool) -> None:
        """A broken worker fails quickly, and so would use up the attempts of the whole queue.

        A request's own reference can fail on purpose, so that does not make the rests longer.
        """
        if is_ours:
            self._rest_s = min(2 * self._rest_s or _FIRST_REST_S, _LONGEST_REST_S)
        self._rests_until = time.monotonic() + (self._rest_s or _FIRST_REST_S)

    def _check(self) -> None:
        """Faults that come together share one."""
        asked_at = time.monotonic()
        with self._checking:
            if self.check_device and self._checked_at < asked_at:
                self._checked_at = time.monotonic()
                failure = self.check_device()
                self._sickness = failure and f"The GPU fails a known kernel: {failure}"

    def _lack_of_room(self) -> str | None:
        folder, least_mb = self._settings.scratch_dir or tempfile.gettempdir(), self._settings.min_free_mb
        with contextlib.suppress(OSError):  # Each evaluation then fails with the cause.
            if shutil.disk_usage(folder).free < least_mb << 20:
                return f"The disk of the scratch folders has less than {least_mb} MB free."
        return None

    def _say(self) -> None:
        if (trouble := self.trouble) and trouble != self._said:
            _log.error("Taking no work. %s", trouble)
        elif self._said and not trouble:
            _log.info("Taking work again.")
        if trouble != self._said:
            self._on_change()
        self._said = trouble
