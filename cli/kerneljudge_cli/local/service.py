"""Starting and supervising a whole service on one machine: the API, Redis and the workers."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from pydantic import SecretStr

from kerneljudge._client.sync import Client
from kerneljudge.errors import KernelJudgeError
from kerneljudge.models.evaluations import WorkerState
from kerneljudge.settings import Settings
from kerneljudge_api.auth.authenticate import as_token
from kerneljudge_api.server import ApiServer, listen
from kerneljudge_cli.local.redis_server import PrivateRedis, find_redis_server, is_reachable
from kerneljudge_cli.local.workers import Workers
from kerneljudge_sandbox.toolchain import readable_parent_of, readable_paths
from kerneljudge_worker.device.nvml import choose_devices

_log = logging.getLogger(__name__)

_DEFAULT_DRAIN_S = 10


@dataclass(frozen=True)
class LocalService:
    """A service that runs on this machine. `redis` is None unless we started a Redis server for it."""

    url: str
    workers: Workers
    redis: PrivateRedis | None = None

    def supervise(self, stopping: threading.Event) -> None:
        """Restarts the workers and Redis whenever they die, until `stopping` is set."""
        while not stopping.wait(0.5):
            self.workers.restart_dead()
            if self.redis:
                self.redis.restart_if_dead()
        _log.info("Stopping. Running jobs that do not finish in time will run again later.")

    def await_worker(self, client: Client) -> None:
        """Waits until a worker is taking jobs. Raises, with the reason, if every worker is unhealthy."""
        while not client.health().hardware:
            fleet = client.queue().fleet
            if len(fleet) == len(self.workers) and all(worker.state is WorkerState.UNFIT for worker in fleet):
                raise KernelJudgeError(fleet[0].detail)
            self.workers.restart_dead()
            time.sleep(0.1)


@contextlib.contextmanager
def local_service(
    settings: Settings, host: str, port: int, worker_log: IO[bytes] | None = None
) -> Iterator[LocalService]:
    """Runs the API, the queue and a worker for each device for the duration of the block."""
    devices = choose_devices(settings.device)
    _check_data_is_hidden(settings)
    with (
        listen(host, port, settings) as listener,
        _redis_if_needed(settings) as redis,
    ):
        worker_token = as_token(settings.worker_token) or SecretStr(secrets.token_hex(32))
        overrides = {"redis_url": redis.url if redis else settings.redis_url, "worker_token": worker_token}
        drain_s = _DEFAULT_DRAIN_S if settings.drain_s is None else settings.drain_s
        settings = settings.model_copy(update={**overrides, "drain_s": drain_s})
        with (
            ApiServer(settings, listener) as server,
            Workers(settings.model_copy(update={"url": server.url}), devices, worker_log) as workers,
        ):
            yield LocalService(server.url, workers, redis)


def _redis_if_needed(settings: Settings) -> contextlib.AbstractContextManager[PrivateRedis | None]:
    """Returns a context that runs a private Redis, unless the settings name a server or none is installed."""
    if settings.redis_url is not None:
        if not is_reachable(settings.redis_url):
            raise KernelJudgeError(
                "The Redis that was named does not answer. Check its address and password."
            )
    elif program := find_redis_server():
        return contextlib.closing(PrivateRedis(program))
    else:
        _log.warning("Neither redis-server nor valkey-server is on PATH, so workers ask the API for jobs.")
    return contextlib.nullcontext()


def _check_data_is_hidden(settings: Settings) -> None:
    """Raises if the seeds or the hidden cases are in a folder that the sandbox lets submissions read."""
    visible = [*readable_paths(), *filter(None, [settings.support_dir])]
    private = [(settings.data_dir, "seeds", "--data"), (settings.problems_dir, "hidden cases", "--problems")]
    for folder, what, option in private:
        if folder and (readable := readable_parent_of(folder, visible)):
            raise KernelJudgeError(
                f"Submissions can read {readable}, which holds programs or libraries, and so would see the "
                f"{what} in {folder}. Choose another folder with {option}."
            )
