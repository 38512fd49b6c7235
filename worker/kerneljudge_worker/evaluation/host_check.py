"""The host check, which keeps a submission from being blamed for what a broken host could have caused."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge.settings import Settings
from kerneljudge_worker.device.host_resources import cache_fault, recording_shortages, scratch_fault
from kerneljudge_worker.evaluation.result import ProvisionalResult
from kerneljudge_worker.evaluation.state import Toolchain
from kerneljudge_worker.exceptions import Abandoned, Unhealthy

TOOLCHAINS: tuple[Toolchain, ...] = get_args(Toolchain)
TryKnownKernels = Callable[[Toolchain], str | None]
"""A function that builds and runs a toolchain's known kernels, and returns what went wrong, or None."""

_NEVER = -float("inf")


class HostCheck:
    """A check that the host's folders are usable and its toolchains pass their known kernels.

    Run an evaluation inside `monitoring`, and then pass its result to `confirm`.
    """

    def __init__(self, settings: Settings, try_known_kernels: TryKnownKernels) -> None:
        self._settings = settings
        self._try_known_kernels = try_known_kernels
        self._folder_fault: str | None = None
        self._toolchain_faults: dict[Toolchain, str | None] = dict.fromkeys(TOOLCHAINS)
        self._tried_at = dict.fromkeys(TOOLCHAINS, _NEVER)
        self._tried_at["compiler"] = time.monotonic()  # At the start, trying "extension" covers it.
        self._locks = {toolchain: threading.Lock() for toolchain in TOOLCHAINS}

    @property
    def fault(self) -> str | None:
        """What was wrong when the host was last checked, or None."""
        return self._fault_among(TOOLCHAINS)

    def check(self, toolchains: Iterable[Toolchain], since: float | None = None) -> None:
        """Check the folders, and try each of the toolchains that has not been tried `since` that time.

        The default is the time of this call, so that failures which come together share one try.
        """
        since = time.monotonic() if since is None else since
        self._folder_fault = scratch_fault(self._settings) or cache_fault(self._settings)
        for toolchain in () if self._folder_fault else toolchains:
            with self._locks[toolchain]:
                if self._tried_at[toolchain] < since:
                    started = time.monotonic()
                    self._toolchain_faults[toolchain] = self._try_known_kernels(toolchain)
                    self._tried_at[toolchain] = started

    def recheck(self, pause_s: float) -> None:
        """Check the folders, and the toolchains that failed at least `pause_s` ago or were never tried."""
        due = [name for name in TOOLCHAINS if self._toolchain_faults[name] or self._tried_at[name] == _NEVER]
        self.check(due, time.monotonic() - pause_s)

    @contextlib.contextmanager
    def monitoring(self) -> Iterator[set[str]]:
        """Collect the shortages of disk and memory that occur during the block.

        If the block fails and the host proves broken, `Unhealthy` is raised in place of its exception.
        """
        try:
            with recording_shortages(self._settings) as shortages:
                yield shortages
        except (Abandoned, Unhealthy):
            raise
        except Exception:
            self._raise_if_broken(["triton"])
            raise

    def confirm(self, result: ProvisionalResult, shortages: set[str]) -> WorkerResult:
        """Return the result, or raise `Unhealthy` if it is a refusal that the host may have caused."""
        if result.suspects:
            self._raise_if_broken(sorted(result.suspects))
            if shortages:
                raise Unhealthy(min(shortages), hand_back=False)  # This submission may have caused it.
        return result

    def _raise_if_broken(self, toolchains: list[Toolchain]) -> None:
        self.check(toolchains)
        if fault := self._fault_among(toolchains):
            # A kernel may break every GPU that it runs on, so a failing toolchain has to cost it an attempt.
            raise Unhealthy(fault, hand_back=self._folder_fault is not None)

    def _fault_among(self, toolchains: Iterable[Toolchain]) -> str | None:
        return self._folder_fault or next(filter(None, map(self._toolchain_faults.get, toolchains)), None)
