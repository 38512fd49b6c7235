"""Running one worker process for each device, and restarting those that die."""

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

_EXIT_TIMEOUT_S = 10
"""The time that a stopping worker gets to exit, beyond its time to finish its jobs."""
_RESTART_DELAY_S = 60


class Workers:
    """The worker processes of this machine, one for each device. A device of None is the CPU."""

    def __init__(self, settings: Settings, devices: list[Gpu | None], log: IO[bytes] | None = None) -> None:
        self._settings = settings
        self._log = log
        self._device_count = len(devices)
        self._failed_at: dict[Gpu | None, float] = {}
        self._processes = {gpu: self._start(gpu) for gpu in devices}

    def restart_dead(self) -> None:
        """Restarts the workers that have died. Raises if all of them have exited with an error.

        One that a signal killed restarts at once. One that exited with an error restarts after a delay, so
        that it does not stop the workers of other GPUs.
        """
        for gpu, process in self._processes.items():
            if process.poll() is None:
                continue
            if process.returncode > 0:
                if all((other.poll() or 0) > 0 for other in self._processes.values()):
                    raise KernelJudgeError("A worker could not run. Its log has the cause.")
                if time.monotonic() - self._failed_at.setdefault(gpu, time.monotonic()) < _RESTART_DELAY_S:
                    continue
                del self._failed_at[gpu]
            _log.warning("A worker has died, and another is starting.")
            self._processes[gpu] = self._start(gpu)

    def __len__(self) -> int:
        return self._device_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        drain_s = self._settings.drain_s
        stop_children(list(self._processes.values()), None if drain_s is None else drain_s + _EXIT_TIMEOUT_S)

    def _start(self, gpu: Gpu | None) -> subprocess.Popen[bytes]:
        settings = self._settings
        # The settings go in the environment, because every user of the host can read a command line.
        environment = os.environ | {
            "KERNELJUDGE_URL": settings.url,
            "KERNELJUDGE_WORKER_TOKEN": settings.worker_token.get_secret_value()
            if settings.worker_token
            else "",
            "KERNELJUDGE_REDIS_URL": settings.redis_url or "",
            "KERNELJUDGE_DATABASE_URL": "",
            "KERNELJUDGE_DRAIN_S": "" if settings.drain_s is None else str(settings.drain_s),
            "KERNELJUDGE_SHARED_GPU": str(settings.shared_gpu),
            "KERNELJUDGE_CONCURRENCY": str(concurrency_of(settings, gpu, self._device_count)),
            "KERNELJUDGE_DEVICE": "cuda" if gpu else "cpu",
            "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        }
        return start_child([sys.executable, "-P", "-m", "kerneljudge_cli", "worker"], environment, self._log)
