"""The support library that thin builds link against: where it is, and building it when there is none."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from kerneljudge.settings import Settings
from kerneljudge_sandbox import toolchain
from kerneljudge_sandbox.builder import thin
from kerneljudge_sandbox.builder.thin.index import LIBRARY_FILE
from kerneljudge_sandbox.ipc.channel import DeadlineCheck
from kerneljudge_sandbox.runtime import cpp_scanner
from kerneljudge_worker.exceptions import MAX_RESTARTS_AFTER_KILL
from kerneljudge_worker.file_locks import POLL_INTERVAL_S, try_lock

_log = logging.getLogger(__name__)

_UNUSED_S = 30 * 24 * 3600


class SupportLibrary:
    """The support library for this toolchain. A child process builds it the first time that it is needed."""

    def __init__(self, settings: Settings) -> None:
        self.root = (settings.support_dir or settings.cache_dir / "support").resolve()
        self.folder = self.root / toolchain.fingerprint(
            Path(thin.__file__).parent, Path(cpp_scanner.__file__)
        )
        self.failure: str | None = None
        """Why it could not be built. Once this is set, it is not tried again."""
        self._builder: subprocess.Popen[bytes] | None = None
        self._restarts = 0
        self._state_lock = threading.Lock()
        with contextlib.suppress(OSError):  # In a container image it is read-only.
            os.utime(self.folder)  # Marks it as in use, for `_remove_unused`.

    def await_folder(self, check_deadline: DeadlineCheck) -> Path | None:
        """Return the library's folder once it is built, or None if it cannot be.

        If `check_deadline` raises, the build goes on for the next caller.
        """
        while True:
            with self._state_lock:
                if self._builder is not None and self._builder.poll() is not None:
                    self._reap_builder(self._builder)
                if self.folder.is_dir():
                    return self.folder
                if self.failure is not None:
                    return None
                if self._builder is None:
                    self._start()
            check_deadline()
            time.sleep(10 * POLL_INTERVAL_S)

    def close(self) -> None:
        """Kill a build that is under way."""
        self._restarts = MAX_RESTARTS_AFTER_KILL  # So that this kill causes no restart.
        if self._builder is not None and self._builder.poll() is None:
            os.killpg(self._builder.pid, signal.SIGKILL)
            self._builder.wait()

    def _start(self) -> None:
        """Start the build, unless another process has. The child holds the lock, as it may outlive us."""
        try:
            lock = try_lock(self.root / "lock")
        except OSError as error:
            return self._give_up(f"{self.root} cannot be written to: {error.strerror}")
        if lock is None:
            return None
        with open(lock, "rb"):
            if self.folder.is_dir():
                return None
            _log.info("Building the support library for thin headers, which is done once.")
            self._remove_unused()
            self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed when the builder ends
            self._builder = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "kerneljudge_sandbox.builder.thin.prepare.main",
                    str(self.folder),
                ],
                env=toolchain.base_environment() | {"CUDA_VISIBLE_DEVICES": ""},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[lock],
                start_new_session=True,
            )
        return None

    def _reap_builder(self, builder: subprocess.Popen[bytes]) -> None:
        """Collect a build that has ended. After a failure, allow a restart or give up."""
        self._builder = None
        with self._output as output:
            output.seek(0)
            log = output.read().decode(errors="replace")[-3000:]
        # Any failure is retried, since a compiler that is killed fails as any other does.
        if builder.returncode and self._restarts < MAX_RESTARTS_AFTER_KILL:
            self._restarts += 1
            with contextlib.suppress(ProcessLookupError):
                os.killpg(builder.pid, signal.SIGKILL)  # Any compilers that it left running.
        elif builder.returncode:
            self._give_up(log or "its builder was killed")

    def _give_up(self, reason: str) -> None:
        self.failure = reason
        _log.warning("There is no support library, so builds use torch's real headers: %s", reason)

    def _remove_unused(self) -> None:
        for library in self.root.glob(f"*/{LIBRARY_FILE}"):
            if library.parent.stat().st_mtime < time.time() - _UNUSED_S:
                shutil.rmtree(library.parent, ignore_errors=True)
