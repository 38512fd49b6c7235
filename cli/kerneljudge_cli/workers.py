"""One worker process for each device, started again if it dies."""

import logging
import os
import subprocess
import sys
import threading
from typing import IO, Self

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_cli.children import start_child, stop_children
from kerneljudge_worker.devices import Gpu

_log = logging.getLogger(__name__)

_DRAIN_S = 10


class Workers:
    def __init__(self, settings: Settings, devices: list[Gpu | None], log: IO[bytes] | None = None) -> None:
        self._settings = settings
        self._log = log
        self._processes = {gpu: self._start(gpu) for gpu in devices}

    def supervise(self, stopping: threading.Event) -> None:
        while not stopping.wait(0.5):
            self.revive()
        _log.info("Stopping. Jobs in hand have %d s to finish, and otherwise run again later.", _DRAIN_S)

    def revive(self) -> None:
        """Only a worker that was killed: one that gave up by itself would do so again."""
        for gpu, process in self._processes.items():
            if process.poll() is None:
                continue
            if process.returncode > 0:
                raise KernelJudgeError("A worker could not run. Its log has the cause.")
            _log.warning("A worker has died, and another is starting.")
            self._processes[gpu] = self._start(gpu)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        stop_children(list(self._processes.values()), _DRAIN_S)

    def _start(self, gpu: Gpu | None) -> subprocess.Popen[bytes]:
        settings = self._settings
        # In the environment, since every user of the host can read a command line.
        environment = os.environ | {
            "KERNELJUDGE_URL": settings.url,
            "KERNELJUDGE_WORKER_TOKEN": settings.worker_token.get_secret_value()
            if settings.worker_token
            else "",
            "KERNELJUDGE_REDIS_URL": settings.redis_url or "",
            "KERNELJUDGE_DATABASE_URL": "",
            "KERNELJUDGE_DEVICE": "cuda" if gpu else "cpu",
            "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        }
        return start_child([sys.executable, "-P", "-m", "kerneljudge_cli", "worker"], environment, self._log)
