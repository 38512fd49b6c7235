"""Watching a call execute, to learn which kernels ran and for how long."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import torch

from kerneljudge_sandbox.candidate.backends.ownership import Authorship
from kerneljudge_sandbox.candidate.trace.cupti import Cupti
from kerneljudge_sandbox.ipc.candidate_messages import MAX_KERNELS, MAX_NAME_CHARS, Launches
from kerneljudge_sandbox.runtime.timers import KERNELS_BEFORE_A_CALL, Timer
from kerneljudge_sandbox.runtime.tracebacks import printable

T = TypeVar("T")


class Launch(NamedTuple):
    name: str
    own: bool
    time_us: float


class Watcher(Protocol):
    def watch(self, call: Callable[[], T]) -> tuple[T, list[Launches]]: ...

    def add_triton_kernel(self, source: object, name: str) -> None: ...

    def add_extension(self, path: Path, module: object) -> None:
        """A library that the submission has had built, just loaded."""


class GpuWatcher:
    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._authorship = Authorship()
        self._authorship.install()
        self._cupti = Cupti()
        # CUPTI must know of a CUDA graph from its birth, so it starts before the submission does.
        if not self.watch(lambda: -torch.ones(1, device="cuda"))[1]:  # This loads the rehearsal's kernel too.
            raise RuntimeError("CUPTI sees no kernels")

    def watch(self, call: Callable[[], T]) -> tuple[T, list[Launches]]:
        """Under the timer, so that the call finds the GPU as a timed one does."""
        self._timer.synchronise()
        with self._cupti.recording() as seen:
            returned, _ = self._timer.time(call)
        describe = functools.cache(self._describe)
        launched = sorted(seen, key=lambda activity: activity.start_ns)[KERNELS_BEFORE_A_CALL:]
        return returned, tally(Launch(*describe(kernel.name), kernel.time_us) for kernel in launched)

    def add_triton_kernel(self, source: object, name: str) -> None:
        self._authorship.add_triton_kernel(source, name)

    def add_extension(self, path: Path, module: object) -> None:
        self._authorship.add_library(path)

    def _describe(self, symbol: bytes | str) -> tuple[str, bool]:
        if isinstance(symbol, str):
            return symbol, False
        name = symbol.decode(errors="replace")
        if name.startswith("_Z"):
            name = torch._C._demangle(name).removeprefix("void ")
        return name, self._authorship.owns(symbol)


def tally(launches: Iterable[Launch]) -> list[Launches]:
    """By kernel, the slowest first. Those past the protocol's limit are counted together."""
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for name, own, time_us in launches:
        times[printable(name)[:MAX_NAME_CHARS], own].append(time_us)
    for name, own in sorted(times, key=lambda key: sum(times[key]), reverse=True)[MAX_KERNELS - 2 :]:
        rest = times.pop((name, own))
        times["(others)", own] += rest
    kernels = [Launches(name=n, own=own, count=len(us), time_us=sum(us)) for (n, own), us in times.items()]
    return sorted(kernels, key=lambda kernel: kernel.time_us, reverse=True)
