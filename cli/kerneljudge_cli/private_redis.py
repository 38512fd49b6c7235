"""A Redis of our own, on a Unix socket that only this user can reach."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from redis import RedisError

from kerneljudge.errors import KernelJudgeError
from kerneljudge.queues import connect
from kerneljudge_cli.children import start_child, stop_children

_START_S = 20


def find_redis_server() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


@contextlib.contextmanager
def private_redis(program: str) -> Iterator[str]:
    """Yields its URL. It saves nothing, since the database can fill the queue again."""
    with tempfile.TemporaryDirectory(prefix="kerneljudge-redis-") as folder, tempfile.TemporaryFile() as log:
        socket = Path(folder, "socket")
        arguments = ["--port", "0", "--unixsocket", str(socket), "--save", "", "--dir", folder]
        server = start_child([program, *arguments], log=log)
        try:
            deadline = time.monotonic() + _START_S
            while not (socket.exists() and answers(f"unix://{socket}")):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise KernelJudgeError(
                        f"{program} did not start: {log.read()[-500:].decode(errors='replace')}"
                    )
                time.sleep(0.02)
            yield f"unix://{socket}"
        finally:
            stop_children([server], 5)


def answers(url: str) -> bool:
    try:
        with connect(url, 2) as redis:
            return bool(redis.ping())
    except RedisError:
        return False
