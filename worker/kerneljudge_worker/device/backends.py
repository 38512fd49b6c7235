"""The back ends that a worker offers: those that are installed, and that are not known to be broken."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from kerneljudge.models.results import Verdict
from kerneljudge_sandbox.adapters.backends.interface import Backend
from kerneljudge_sandbox.adapters.backends.registry import BACKENDS, obstacle_to
from kerneljudge_worker.exceptions import Refusal

_WITHDRAWN_S = 60  # The failure may have had a passing cause, such as a full GPU.


class OfferedBackends:
    """One worker's back ends. Several threads may use it at once."""

    def __init__(self, *, has_gpu: bool) -> None:
        self._backends = {backend.name: backend for backend in BACKENDS}
        self._obstacles = {backend.name: obstacle_to(backend, has_gpu=has_gpu) for backend in BACKENDS}
        self._locks = {name: threading.Lock() for name in self._backends}
        self._proven: set[str] = set()
        self._failures: dict[str, tuple[float, str]] = {}
        """When each back end last failed its known kernel, and how."""

    def names(self) -> list[str]:
        return [name for name in self._backends if self.obstacle(name) is None]

    def versions(self) -> dict[str, str]:
        """Return the versions of the optional back ends that are offered."""
        optional = (self._backends[name] for name in self.names() if self._backends[name].is_optional)
        return {backend.name: version for backend in optional if (version := backend.version())}

    def obstacle(self, name: str) -> str | None:
        """Return why the back end is not offered, as the end of a sentence about the worker, or None."""
        failed_at, failure = self._failures.get(name, (0, None))
        if failure and time.monotonic() - failed_at < _WITHDRAWN_S:
            return f"cannot use it. {failure}"
        return self._obstacles[name]

    def missing(self, used: Iterable[str]) -> list[str]:
        """Return those of the back ends that are not offered."""
        return [name for name in used if self.obstacle(name)]

    def require(self, used: Mapping[str, bool]) -> None:
        """Raise a refusal if a back end is missing whose value is true."""
        for name, is_required in used.items():
            if is_required and (refusal := self.refusal_for(name)):
                raise refusal

    def refusal_for(self, name: str) -> Refusal | None:
        """Return the refusal of a submission that needs the back end, or None if it is offered."""
        if (obstacle := self.obstacle(name)) is None:
            return None
        title = self._backends[name].title
        return Refusal(Verdict.UNSUPPORTED, f"The submission uses {title}, and this worker {obstacle}")

    def check(self, used: Iterable[str], try_known_kernel: Callable[[Backend], str | None]) -> list[str]:
        """Try the known kernel of each offered back end that has yet to pass it. Returns those that fail."""
        offered = [name for name in used if self._backends[name].example and not self._obstacles[name]]
        for name in offered:
            with self._locks[name]:
                if name in self._proven or self.obstacle(name):
                    continue
                if failure := try_known_kernel(self._backends[name]):
                    self._failures[name] = time.monotonic(), failure
                else:
                    self._proven.add(name)
        return self.missing(offered)
