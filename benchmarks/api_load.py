"""The API under load, with a large record and with a tenth of it, beside an empty FastAPI route.

    taskset -c 0,1 python benchmarks/api_load.py

The service, its Redis and this program share the cores. The large record takes 7 GB in the temporary folder.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import math
import multiprocessing
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from bare_http import Line, serve_empty
from kerneljudge.settings import Settings
from kerneljudge_api.server import listen
from kerneljudge_cli.local.redis_server import find_redis_server, private_redis
from large_record import SOURCE, SUBMITTERS, VERSIONS, fill, id_of, made_up

_WORKER = "Authorization: Bearer worker"
_READERS, _FLOOD = 4, 32
_Step = Callable[[Line], Awaitable[object]]


class LoadSubmission:
    """Each measurement gives how long each request took. Without a `size` it asks the empty service."""

    def __init__(self, port: int, size: int | None, seconds: float, polls: int) -> None:
        self._port, self._size, self._seconds, self._polls = port, size, seconds, polls
        self._draws = random.Random(0)

    def measurements(self) -> dict[str, Callable[[], Awaitable[list[float]]]]:
        pick, problems, size = self._draws.choice, list(VERSIONS), self._size or 1

        def reading(path: Callable[[], str]) -> Callable[[], Awaitable[list[float]]]:
            return lambda: self._repeat(lambda line: line.ask("GET", self._path(path())), _READERS)

        return {
            "board": reading(lambda: f"/v1/leaderboards/{pick(problems)}"),
            "board just changed": self._after_changes,
            "submission": reading(lambda: f"/v1/submissions/{id_of(self._draws.randint(1, size))}"),
            "list of 20": reading(lambda: f"/v1/submissions?limit=20&submitter={pick(SUBMITTERS)}"),
            "unchanged polls a second": self._unchanged_polls,
            "long poll": self._long_polls,
            "submissions a second": lambda: self._repeat(self._submit, _FLOOD),
        }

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
        result = made_up("mixed_gemm", self._draws.uniform(0.05, 0.1)).model_dump_json().encode()
        await line.ask("POST", self._path(f"/v1/jobs/{job}/claim"), header=_WORKER)
        sent = time.perf_counter()
        await line.ask("POST", f"/v1/jobs/{job}/result" if self._size else f"/event/{job}", result, _WORKER)
        return sent

    async def _after_changes(self) -> list[float]:
        took_s = []
        with contextlib.closing(Line(self._port)) as line:
            for number in range(self._polls // 10 + 1):
                await self._answer(line, await self._submit(line, f"new-{number}-{self._draws.random()}"))
                started = time.perf_counter()
                await line.ask("GET", self._path("/v1/leaderboards/mixed_gemm"))
                took_s.append(time.perf_counter() - started)
        return took_s

    async def _unchanged_polls(self) -> list[float]:
        path = self._path("/v1/leaderboards/mixed_gemm")
        etag = re.search('etag: (".*")', (await self._once(path)).decode())

        async def poll(line: Line) -> None:
            reply = await line.ask("GET", path, header=f"If-None-Match: {etag and etag[1]}")
            assert reply.status == (304 if self._size else 200)

        return await self._repeat(poll, _FLOOD)

    async def _long_polls(self) -> list[float]:
        """All are open before the first result. Four workers then post results as fast as they can."""
        with contextlib.closing(Line(self._port)) as line:
            jobs = [await self._submit(line) for _ in range(self._polls)]
        sent, left = {}, iter(jobs)

        async def wait(job: str) -> float:
            with contextlib.closing(Line(self._port)) as line:
                reply = await line.ask(
                    "GET", f"/v1/submissions/{job}?wait=60" if self._size else f"/event/{job}"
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


async def _compare(loads: list[LoadSubmission], seconds: float, rounds: int) -> None:
    """The services take turns, so that a drift of the host falls on all alike."""
    for name in loads[0].measurements():
        took_s: list[list[float]] = [[] for _ in loads]
        for _, (load, own) in itertools.product(range(rounds), zip(loads, took_s, strict=True)):
            own += await load.measurements()[name]()
        if name.endswith("a second"):
            _print(name, *(len(own) / seconds / rounds for own in took_s))
            continue
        for label, share in [("median", 0.5), ("p99", 0.99), *[("slowest", 1)] * (name == "long poll")]:
            _print(
                f"{name}, {label} ms", *(1e3 * sorted(own)[math.ceil(share * len(own)) - 1] for own in took_s)
            )


def _print(name: str, empty: float, tenth: float, whole: float) -> None:
    print(
        f"{name:30}",
        *(f"{x:12,.2f}" for x in (empty, tenth, whole, whole / tenth, whole / empty)),
        flush=True,
    )


@contextlib.contextmanager
def _service(folder: Path) -> Iterator[int]:
    command = [sys.executable, "-P", "-m", "kerneljudge_cli", "api", "--port", "0", "--data", str(folder)]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("KERNELJUDGE_")}
    with private_redis(find_redis_server() or sys.exit("This needs redis-server or valkey-server.")) as redis:
        environment = plain | {"KERNELJUDGE_WORKER_TOKEN": "worker", "KERNELJUDGE_REDIS_URL": redis}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = process.stderr.readline()
                threading.Thread(target=deque, args=(process.stderr, 0), daemon=True).start()  # Its log.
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
    parser.add_argument("--seconds", type=float, default=2, help="for each round of a measurement")
    parser.add_argument("--polls", type=int, default=1000, help="long polls open at once")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    sizes = (options.evaluations // 10, options.evaluations)
    with contextlib.ExitStack() as stack:
        ports = {None: stack.enter_context(_empty_service())}
        for size in sizes:
            fill(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())), size)
            ports[size] = stack.enter_context(_service(folder))
        headings = ["empty route", *(f"{size:,}" for size in sizes), "to a tenth", "to empty"]
        print(f"{f'On {len(os.sched_getaffinity(0))} cores':30}", *(f"{heading:>12}" for heading in headings))
        loads = [LoadSubmission(port, size, options.seconds, options.polls) for size, port in ports.items()]
        asyncio.run(_compare(loads, options.seconds, options.rounds))


if __name__ == "__main__":
    main()
