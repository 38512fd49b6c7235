"""A private Redis server, on a Unix socket that only this user can reach."""

import contextlib
import logging
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from redis import RedisError

from kerneljudge._shared.redis_queues import connect
from kerneljudge.errors import KernelJudgeError
from kerneljudge_cli.local.children import start_child, stop_children

_log = logging.getLogger(__name__)

_START_TIMEOUT_S = 20


def find_redis_server() -> str | None:
    """Returns the path of the Redis or Valkey server program, if one is installed."""
    return shutil.which("redis-server") or shutil.which("valkey-server")


class PrivateRedis:
    """A Redis server that runs as our child. It saves nothing, since the database can refill the queue."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._folder = tempfile.TemporaryDirectory(prefix="kerneljudge-redis-")
        self._socket = Path(self._folder.name, "socket")
        self.url = f"unix://{self._socket}"
        self.process = self._start()

    def restart_if_dead(self) -> None:
        """Starts the server again, at the same address, if it has died."""
        if self.process.poll() is not None:
            _log.warning("Redis has died, and another is starting.")
            self.process = self._start()

    def close(self) -> None:
        stop_children([self.process], 5)
        self._folder.cleanup()

    def _start(self) -> subprocess.Popen[bytes]:
        """Starts the server, and waits until it answers."""
        arguments = [
            "--port",
            "0",
            "--unixsocket",
            str(self._socket),
            "--save",
            "",
            "--dir",
            self._folder.name,
        ]
        with tempfile.TemporaryFile() as log:
            server, deadline = (
                start_child([self._program, *arguments], log=log),
                time.monotonic() + _START_TIMEOUT_S,
            )
            while not (self._socket.exists() and is_reachable(self.url)):
                if server.poll() is not None or time.monotonic() > deadline:
                    stop_children([server], 5)
                    log.seek(0)
                    raise KernelJudgeError(
                        f"{self._program} did not start: {log.read()[-500:].decode(errors='replace')}"
                    )
                time.sleep(0.02)
        return server


@contextlib.contextmanager
def private_redis(program: str) -> Iterator[str]:
    """Runs a private Redis server for the duration of the block, and yields its URL."""
    with contextlib.closing(PrivateRedis(program)) as redis:
        yield redis.url


def is_reachable(url: str) -> bool:
    """Returns whether the Redis server at `url` answers a ping."""
    try:
        with connect(url, 2) as redis:
            return bool(redis.ping())
    except RedisError:
        return False
