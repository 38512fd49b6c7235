"""The back ends' connection to the worker, for builds, compile time and errors."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from kerneljudge.models.files import SUBMISSION_FILE
from kerneljudge.models.results import Device
from kerneljudge_sandbox.candidate.error_causes import cause_of
from kerneljudge_sandbox.ipc.builder_messages import EXTENSION_BUILT, BuildExtension, ExtensionBuilt
from kerneljudge_sandbox.ipc.candidate_messages import Cause, Compiling, ErrorRaised, GpuCaughtUp
from kerneljudge_sandbox.ipc.channel import Channel, MessageWithFiles
from kerneljudge_sandbox.runtime.tracebacks import describe_exception


class BuildReporter:
    """The sender of the reports that a candidate makes in the middle of an instruction."""

    def __init__(self, channel: Channel, device: Device) -> None:
        self._channel = channel
        self._device = device
        self._reported_causes: set[Cause] = set()
        self.lock = threading.RLock()
        """The lock on the channel, since a submission may compile from several threads."""
        self._compilers = 0

    def request_build(self, build: BuildExtension) -> MessageWithFiles[ExtensionBuilt]:
        """Ask the worker to have an extension built, and wait for the result."""
        with self.lock:
            self._channel.send(build)
            return self._channel.receive_with_files(EXTENSION_BUILT)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Have the worker charge the block's time to the build limit instead of the run limit.

        Blocks may be nested, and those of several threads may overlap.
        """
        self._count_compilers(+1)
        try:
            yield
        finally:
            self._count_compilers(-1)

    def report_progress(self, has_more_work: bool) -> None:
        """Report that the GPU has caught up, unless something is being compiled."""
        if not self._compilers and self.lock.acquire(blocking=False):
            try:
                self._channel.send(GpuCaughtUp(has_more_work=has_more_work))
            finally:
                self.lock.release()

    def report_error(self, error: Exception, message: str | None = None) -> None:
        """Report a failed build or launch, which the submission may catch. Each cause is reported once."""
        with self.lock:
            if (cause := cause_of(error, self._device)) not in self._reported_causes:
                self._reported_causes.add(cause)
                message = message or describe_exception(error, SUBMISSION_FILE)
                self._channel.send(ErrorRaised(message=message, cause=cause))

    def reporting_errors(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function so that whatever it raises is reported first."""

        def reporting(*args: Any, **kwargs: Any) -> object:
            try:
                return step(*args, **kwargs)
            except Exception as error:
                self.report_error(error)
                raise

        return reporting

    def _count_compilers(self, change: int) -> None:
        with self.lock:
            was_active, self._compilers = bool(self._compilers), self._compilers + change
            if was_active != bool(self._compilers):
                self._channel.send(Compiling(active=not was_active))
