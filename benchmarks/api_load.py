"""The API under load, with a large record and with a tenth of it, beside an empty FastAPI route.

    taskset -c 0,1 python benchmarks/api_load.py

The service, its Redis and this program share the cores. The large record takes 7 GB in the temporary folder.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from bare_http import Line, serve_empty
from kerneljudge.settings import Settings
from kerneljudge_api.server import listen
from kerneljudge_cli.private_redis import find_redis_server, private_redis
from large_record import SOURCE, SUBMITTERS, VERSIONS, fill, id_of, made_up

_WORKER = "Authorization: Bearer worker"
_READERS, _FLOOD = 4, 32
_Step = Callable[[Line], Awaitable[object]]


class Load:
    """Each measurement gives its figures by name. Without a `size` it asks the empty service."""

    def __init__(self, port: int, size: int | None, seconds: float, polls: int) -> None:
        self._port, self._size, self._seconds, self._polls = port, size, seconds, polls
        self._draws = random.Random(0)

    async def run(self) -> dict[str, float]:
        pick, problems, size = self._draws.choice, list(VERSIONS), self._size or 1
        paths = {
            "board": lambda: f"/v1/leaderboards/{pick(problems)}",
            "submission": lambda: f"/v1/submissions/{id_of(self._draws.randint(1, size))}",
            "20 of a submitter": lambda: f"/v1/submissions?limit=20&submitter={pick(SUBMITTERS)}",
        }
        for name in problems:  # Once, so that each board has been read since the start.
            await self._once(self._path(f"/v1/leaderboards/{name}"))
        figures = {}
        for name, path in paths.items():
            took_s = await self._repeat(lambda line, path=path: line.ask("GET", self._path(path())), _READERS)
            figures |= _percentiles(name, took_s)
        figures |= _percentiles("board just changed", await self._after_changes())
        figures["unchanged polls a second"] = await self._unchanged_polls()
        waits_s = await self._long_polls()
        figures |= _percentiles("long poll", waits_s) | {"long poll, slowest ms": 1e3 * max(waits_s)}
        figures["submissions a second"] = len(await self._repeat(self._submit, _FLOOD)) / self._seconds
        return figures

    def _path(self, real: str) -> str:
        return real if self._size else "/empty"

    async def _once(self, path: str) -> bytes:
        with contextlib.closing(Line(self._port)) as line:
            return (await line.ask("GET", path)).head

    async def _repeat(self, step: _Step, connections: int) -> list[float]:
        """How long each took that ended within the time."""
        took_s, end = [], time.perf_counter() + self._seconds

        async def keep_asking() -> None:
            with contextlib.closing(Line(self._port)) as line:
                while True:
                    started = time.perf_counter()
                    await step(line)
                    if (ended := time.perf_counter()) > end and took_s:
                        return
                    took_s.append(ended - started)

        await asyncio.gather(*(keep_asking() for _ in range(connections)))
        return took_s

    async def _submit(self, line: Line, submitter: str = "load") -> str:
        """With a key, as the client sends it."""
        body = json.dumps(
            {"problem": "mixed_gemm", "source": SOURCE, "submitter": submitter, "tags": ["load"]}
        )
        key = f"Idempotency-Key: {self._draws.getrandbits(128):x}"
        reply = await line.ask("POST", self._path("/v1/submissions"), body.encode(), key)
        return json.loads(reply.body)["id"] if self._size else key[-20:]

    async def _answer(self, line: Line, job: str) -> float:
        """When the result was sent. It is ranked, but too slow to lead."""
        result = made_up("mixed_gemm", self._draws.uniform(0.5, 1)).model_dump_json().encode()
        await line.ask("POST", self._path(f"/v1/jobs/{job}/claim"), header=_WORKER)
        sent = time.perf_counter()
        await line.ask("POST", f"/v1/jobs/{job}/result" if self._size else f"/event/{job}", result, _WORKER)
        return sent

    async def _after_changes(self) -> list[float]:
        took_s = []
        with contextlib.closing(Line(self._port)) as line:
            for number in range(self._polls // 4 + 1):
                await self._answer(line, await self._submit(line, f"new-{number}"))
                started = time.perf_counter()
                await line.ask("GET", self._path("/v1/leaderboards/mixed_gemm"))
                took_s.append(time.perf_counter() - started)
        return took_s

    async def _unchanged_polls(self) -> float:
        path = self._path("/v1/leaderboards/mixed_gemm")
        etag = re.search('etag: (".*")', (await self._once(path)).decode())

        async def poll(line: Line) -> None:
            reply = await line.ask("GET", path, header=f"If-None-Match: {etag and etag[1]}")
            assert reply.status == (304 if self._size else 200)

        return len(await self._repeat(poll, _FLOOD)) / self._seconds

    async def _long_polls(self) -> list[float]:
        """All are open before the first result. Four workers then post results as fast as they can."""
        with contextlib.closing(Line(self._port)) as line:
            jobs = [await self._submit(line) for _ in range(self._polls)]
        sent, left = {}, iter(jobs)

        async def wait(job: str) -> float:
            with contextlib.closing(Line(self._port)) as line:
                reply = await line.ask(
                    "GET", f"/v1/submissions/{job}?wait=300" if self._size else f"/event/{job}"
                )
            assert not self._size or b'"status":"done"' in reply.body
            return time.perf_counter()

        async def work() -> None:
            with contextlib.closing(Line(self._port)) as line:
                for job in left:
                    sent[job] = await self._answer(line, job)

        waiting = asyncio.gather(*map(wait, jobs))
        await asyncio.sleep(self._polls / 250)
        await asyncio.gather(*(work() for _ in range(_READERS)))
        return [answered - sent[job] for job, answered in zip(jobs, await waiting, strict=True)]


def _percentiles(name: str, took_s: list[float]) -> dict[str, float]:
    ordered = sorted(took_s)
    return {f"{name}, p{p} ms": 1e3 * ordered[len(ordered) * p // 100] for p in (50, 99)}


@contextlib.contextmanager
def _service(folder: Path) -> Iterator[int]:
    command = [sys.executable, "-P", "-m", "kerneljudge_cli", "api", "--port", "0", "--data", str(folder)]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("KERNELJUDGE_")}
    with private_redis(find_redis_server() or sys.exit("This needs redis-server or valkey-server.")) as redis:
        environment = plain | {"KERNELJUDGE_WORKER_TOKEN": "worker", "KERNELJUDGE_REDIS_URL": redis}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = process.stderr.readline()
                yield int((re.search(r"Listening on .*:(\d+)", said) or sys.exit(said))[1])
            finally:
                process.terminate()


@contextlib.contextmanager
def _empty_service() -> Iterator[int]:
    with listen("127.0.0.1", 0, Settings()) as listener:
        process = multiprocessing.get_context("fork").Process(target=serve_empty, args=(listener,))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.terminate()
            process.join()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--evaluations", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=10, help="for each measurement")
    parser.add_argument("--polls", type=int, default=1000, help="long polls open at once")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with _empty_service() as port:
        columns = [asyncio.run(Load(port, None, options.seconds, options.polls).run())]
    sizes = (options.evaluations // 10, options.evaluations)
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            fill(Path(folder), size)
            with _service(Path(folder)) as port:
                columns.append(asyncio.run(Load(port, size, options.seconds, options.polls).run()))
    headings = itertools.chain(["empty route"], (f"{size:,}" for size in sizes), ["to a tenth", "to empty"])
    print(f"{f'On {len(os.sched_getaffinity(0))} cores':30}", *(f"{heading:>12}" for heading in headings))
    for name in columns[0]:
        empty, tenth, whole = (column[name] for column in columns)
        print(f"{name:30}", *(f"{x:12,.2f}" for x in (empty, tenth, whole, whole / tenth, whole / empty)))


if __name__ == "__main__":
    main()
