"""Finding the support library of thin builds, and having it built if this toolchain has none yet."""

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
from kerneljudge_sandbox.builder.thin.index import CXX, LIBRARY_FILE
from kerneljudge_sandbox.ipc.channel import DeadlineCheck
from kerneljudge_worker.exceptions import KILLS_FORGIVEN
from kerneljudge_worker.file_locks import LOOK_EVERY_S, try_lock

_log = logging.getLogger(__name__)

_UNUSED_S = 30 * 24 * 3600


class SupportLibrary:
    def __init__(self, settings: Settings) -> None:
        self.root = (settings.support_dir or settings.cache_dir / "support").resolve()
        self.folder = self.root / toolchain.fingerprint(CXX.parent)
        self.failure: str | None = None
        """Why it could not be built. It is not tried again."""
        self._builder: subprocess.Popen[bytes] | None = None
        self._retries = 0
        self._looking = threading.Lock()
        with contextlib.suppress(OSError):  # An image's is read-only.
            os.utime(self.folder)

    def await_folder(self, check_deadline: DeadlineCheck) -> Path | None:
        """None if it cannot be built. A build goes on for the next caller if patience runs out."""
        while True:
            with self._looking:
                if self._builder is not None and self._builder.poll() is not None:
                    self._conclude(self._builder)
                if self.folder.is_dir():
                    return self.folder
                if self.failure is not None:
                    return None
                if self._builder is None:
                    self._start()
            check_deadline()
            time.sleep(10 * LOOK_EVERY_S)

    def close(self) -> None:
        self._retries = KILLS_FORGIVEN  # This one is not to be made good.
        if self._builder is not None and self._builder.poll() is None:
            os.killpg(self._builder.pid, signal.SIGKILL)
            self._builder.wait()

    def _start(self) -> None:
        """Unless another process is building it. The builder holds the lock, as it may outlive this one."""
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

    def _conclude(self, builder: subprocess.Popen[bytes]) -> None:
        self._builder = None
        with self._output as output:
            output.seek(0)
            log = output.read().decode(errors="replace")[-3000:]
        # Whatever its log says, since a compiler that is killed fails as any other does.
        if builder.returncode and self._retries < KILLS_FORGIVEN:
            self._retries += 1
            with contextlib.suppress(ProcessLookupError):
                os.killpg(builder.pid, signal.SIGKILL)  # The compilers that it has left.
        elif builder.returncode:
            self._give_up(log or "its builder was killed")

    def _give_up(self, reason: str) -> None:
        self.failure = reason
        _log.warning("There is no support library, so builds use torch's real headers: %s", reason)

    def _remove_unused(self) -> None:
        for library in self.root.glob(f"*/{LIBRARY_FILE}"):
            if library.parent.stat().st_mtime < time.time() - _UNUSED_S:
                shutil.rmtree(library.parent, ignore_errors=True)


if __name__ == "__main__":  # For an image's build, where `doctor` would find no device and no sandbox.
    with contextlib.closing(SupportLibrary(Settings())) as support:
        sys.exit(support.await_folder(lambda: None) is None)
