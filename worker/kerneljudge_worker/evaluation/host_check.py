"""Making sure of the host before a submission is blamed for what the host could have caused."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import get_args

from kerneljudge.models.worker_protocol import Judgement
from kerneljudge.settings import Settings
from kerneljudge_worker.device.host_resources import cache_fault, noting_shortages, scratch_fault
from kerneljudge_worker.evaluation.suspects import Toolchain, Unconfirmed
from kerneljudge_worker.exceptions import Abandoned, Unhealthy

TOOLCHAINS: tuple[Toolchain, ...] = get_args(Toolchain)
TryKnownKernels = Callable[[Toolchain], str | None]
"""Builds and runs a toolchain's known kernels, and says what went wrong."""


class HostCheck:
    def __init__(self, settings: Settings, try_known_kernels: TryKnownKernels) -> None:
        self._settings = settings
        self._try_known_kernels = try_known_kernels
        self._of_folders: str | None = None
        self._of_kernels: dict[Toolchain, str | None] = dict.fromkeys(TOOLCHAINS)
        self._tried_at = dict.fromkeys(TOOLCHAINS, -float("inf"))
        self._trying = {toolchain: threading.Lock() for toolchain in TOOLCHAINS}

    @property
    def fault(self) -> str | None:
        """What was wrong when the host was last checked."""
        return self._of_folders or next(filter(None, self._of_kernels.values()), None)

    def check(self, toolchains: Iterable[Toolchain], since: float | None = None) -> None:
        """Looks at the folders, and tries each toolchain that has not been tried `since`.

        By default that is now, so that failures which come together share one try.
        """
        since = time.monotonic() if since is None else since
        self._of_folders = scratch_fault(self._settings) or cache_fault(self._settings)
        for toolchain in () if self._of_folders else toolchains:
            with self._trying[toolchain]:
                if self._tried_at[toolchain] < since:
                    started = time.monotonic()
                    self._of_kernels[toolchain] = self._try_known_kernels(toolchain)
                    self._tried_at[toolchain] = started

    def check_again(self, pause_s: float) -> None:
        """The toolchains that failed at least `pause_s` ago, or that have never been tried."""
        in_doubt = [
            one for one in TOOLCHAINS if self._of_kernels[one] or self._tried_at[one] == -float("inf")
        ]
        self.check(in_doubt, time.monotonic() - pause_s)

    def confirmed(self, evaluate: Callable[[], Unconfirmed]) -> Judgement:
        """Raises `Unhealthy` in place of a refusal or an exception that may be the host's doing."""
        try:
            with noting_shortages(self._settings) as shortages:
                judgement = evaluate()
        except (Abandoned, Unhealthy):
            raise
        except Exception:
            self._demand_no_fault(["triton"])
            raise
        if judgement.suspects:
            self._demand_no_fault(sorted(judgement.suspects))
            if shortages:
                raise Unhealthy(min(shortages), is_blameless=False)  # It may have been this submission's.
        return judgement

    def _demand_no_fault(self, toolchains: list[Toolchain]) -> None:
        self.check(toolchains)
        if fault := self._of_folders or next(filter(None, map(self._of_kernels.get, toolchains)), None):
            # A kernel may break every card that it meets, so that has to use up its attempts.
            raise Unhealthy(fault, is_blameless=self._of_folders is not None)
