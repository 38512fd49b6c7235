"""One worker process for each device, started again if it dies."""

import logging
import os
import subprocess
import sys
import time
from typing import IO, Self

from kerneljudge.errors import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_cli.local.children import start_child, stop_children
from kerneljudge_worker.device.admission import concurrency_of
from kerneljudge_worker.device.nvml import Gpu

_log = logging.getLogger(__name__)

_PARTING_S = 10
_RETRY_S = 60


class Workers:
    def __init__(self, settings: Settings, devices: list[Gpu | None], log: IO[bytes] | None = None) -> None:
        self._settings = settings
        self._log = log
        self._cards = len(devices)
        self._gave_up_at: dict[Gpu | None, float] = {}
        self._processes = {gpu: self._start(gpu) for gpu in devices}

    def revive(self) -> None:
        """One that was killed starts again at once. One that gave up must not stop those of other cards."""
        for gpu, process in self._processes.items():
            if process.poll() is None:
                continue
            if process.returncode > 0:
                if all((other.poll() or 0) > 0 for other in self._processes.values()):
                    raise KernelJudgeError("A worker could not run. Its log has the cause.")
                if time.monotonic() - self._gave_up_at.setdefault(gpu, time.monotonic()) < _RETRY_S:
                    continue
                del self._gave_up_at[gpu]
            _log.warning("A worker has died, and another is starting.")
            self._processes[gpu] = self._start(gpu)

    def __len__(self) -> int:
        return self._cards

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        drain_s = self._settings.drain_s
        stop_children(list(self._processes.values()), None if drain_s is None else drain_s + _PARTING_S)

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
            "KERNELJUDGE_DRAIN_S": "" if settings.drain_s is None else str(settings.drain_s),
            "KERNELJUDGE_SHARED_GPU": str(settings.shared_gpu),
            "KERNELJUDGE_CONCURRENCY": str(concurrency_of(settings, gpu, self._cards)),
            "KERNELJUDGE_DEVICE": "cuda" if gpu else "cpu",
            "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        }
        return start_child([sys.executable, "-P", "-m", "kerneljudge_cli", "worker"], environment, self._log)
