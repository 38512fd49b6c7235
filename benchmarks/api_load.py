"""The API under load, with a large database and with a tenth of it, compared with an empty FastAPI route.

    taskset -c 0,1 python benchmarks/api_load.py

The service, its Redis and this program share the cores. The large database takes 7 GB in $TMPDIR.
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

from bare_http import Connection, serve_empty
from kerneljudge.models.worker_protocol import RELEASE_HEADER
from kerneljudge.settings import Settings
from kerneljudge.version import RELEASE
from kerneljudge_api.server import listen
from kerneljudge_cli.local.redis_server import find_redis_server, private_redis
from large_database import SOURCE, SUBMITTERS, VERSIONS, fill, id_of, synthetic_result

_WORKER_HEADERS = f"Authorization: Bearer worker\r\n{RELEASE_HEADER}: {RELEASE}"
_READERS, _MANY_CONNECTIONS = 4, 32
_Step = Callable[[Connection], Awaitable[object]]


class Load:
    """The load on one service. `size` is that of its database, or None for the empty service.

    Each measurement returns the duration of each of its requests.
    """

    def __init__(self, port: int, size: int | None, seconds: float, polls: int) -> None:
        self._port, self._size, self._seconds, self._polls = port, size, seconds, polls
        self._rng = random.Random(0)

    def measurements(self) -> dict[str, Callable[[], Awaitable[list[float]]]]:
        pick, problems, size = self._rng.choice, list(VERSIONS), self._size or 1

        def reading(path: Callable[[], str]) -> Callable[[], Awaitable[list[float]]]:
            return lambda: self._repeat(
                lambda connection: connection.request("GET", self._path(path())), _READERS
            )

        return {
            "board": reading(lambda: f"/v1/leaderboards/{pick(problems)}"),
            "board just changed": self._after_changes,
            "submission": reading(lambda: f"/v1/submissions/{id_of(self._rng.randint(1, size))}"),
            "list of 20": reading(lambda: f"/v1/submissions?limit=20&submitter={pick(SUBMITTERS)}"),
            "unchanged polls a second": self._unchanged_polls,
            "long poll": self._long_polls,
            "submissions a second": lambda: self._repeat(self._submit, _MANY_CONNECTIONS),
        }

    def _path(self, real: str) -> str:
        return real if self._size else "/empty"

    async def _once(self, path: str) -> bytes:
        with contextlib.closing(Connection(self._port)) as connection:
            return (await connection.request("GET", path)).head

    async def _repeat(self, step: _Step, connections: int) -> list[float]:
        """Repeats the step on that many connections. Returns the duration of each that ended in time."""
        took_s, end = [], time.perf_counter() + self._seconds

        async def keep_asking() -> None:
            with contextlib.closing(Connection(self._port)) as connection:
                while True:
                    started = time.perf_counter()
                    await step(connection)
                    if (ended := time.perf_counter()) > end and took_s:
                        return
                    took_s.append(ended - started)

        await asyncio.gather(*(keep_asking() for _ in range(connections)))
        return took_s

    async def _submit(self, connection: Connection, submitter: str = "load") -> str:
        """Submits with an idempotency key, as the client does, and returns the id."""
        body = json.dumps(
            {"problem": "mixed_gemm", "source": SOURCE, "submitter": submitter, "tags": ["load"]}
        )
        key = f"Idempotency-Key: {self._rng.getrandbits(128):x}"
        reply = await connection.request("POST", self._path("/v1/submissions"), body.encode(), key)
        return json.loads(reply.body)["id"] if self._size else key[-20:]

    async def _answer_next(self, connection: Connection, job_id: str) -> tuple[str, float]:
        """Leases the next job and posts a result, which is ranked but too slow to lead.

        Returns the job's id and when the result was sent. The empty service has no queue, and uses `job_id`.
        """
        result = synthetic_result("mixed_gemm", self._rng.uniform(0.05, 0.1)).model_dump(mode="json")
        report = {"worker": "load", "hardware": "H100"}
        leased = await connection.request(
            "POST", self._path("/v1/jobs/next"), json.dumps(report).encode(), _WORKER_HEADERS
        )
        path = f"/event/{job_id}"
        if self._size:
            job = json.loads(leased.body)
            job_id, path = job["id"], "/v1/jobs/outcome"
            report |= {"job_id": job_id, "attempt": job["attempt"]}
        body = json.dumps(report | {"outcome": result}).encode()
        sent_at = time.perf_counter()
        await connection.request("POST", path, body, _WORKER_HEADERS)
        return job_id, sent_at

    async def _after_changes(self) -> list[float]:
        took_s = []
        with contextlib.closing(Connection(self._port)) as connection:
            for number in range(self._polls // 10 + 1):
                await self._answer_next(
                    connection, await self._submit(connection, f"new-{number}-{self._rng.random()}")
                )
                started = time.perf_counter()
                await connection.request("GET", self._path("/v1/leaderboards/mixed_gemm"))
                took_s.append(time.perf_counter() - started)
        return took_s

    async def _unchanged_polls(self) -> list[float]:
        path = self._path("/v1/leaderboards/mixed_gemm")
        etag = re.search('etag: (".*")', (await self._once(path)).decode())

        async def poll(connection: Connection) -> None:
            reply = await connection.request("GET", path, header=f"If-None-Match: {etag and etag[1]}")
            assert reply.status == (304 if self._size else 200)

        return await self._repeat(poll, _MANY_CONNECTIONS)

    async def _long_polls(self) -> list[float]:
        """Returns the delay from each result to its long poll's answer.

        All polls are open before the first result. Four workers then post results as fast as they can.
        """
        with contextlib.closing(Connection(self._port)) as connection:
            jobs = [await self._submit(connection) for _ in range(self._polls)]
        sent, left = {}, iter(jobs)

        async def wait(job: str) -> float:
            with contextlib.closing(Connection(self._port)) as connection:
                reply = await connection.request(
                    "GET", f"/v1/submissions/{job}?wait=60" if self._size else f"/event/{job}"
                )
            assert not self._size or b'"status":"done"' in reply.body
            return time.perf_counter()

        async def work() -> None:
            with contextlib.closing(Connection(self._port)) as connection:
                for job in left:
                    answered, sent_at = await self._answer_next(connection, job)
                    sent[answered] = sent_at

        waiting = asyncio.gather(*map(wait, jobs))
        await asyncio.sleep(self._polls / 250)
        await asyncio.gather(*(work() for _ in range(_READERS)))
        return [answered - sent[job] for job, answered in zip(jobs, await waiting, strict=True)]


async def _compare(loads: list[Load], seconds: float, rounds: int) -> None:
    """Prints each measurement. The services take turns, so that drift on the host affects all equally."""
    for name in loads[0].measurements():
        took_s: list[list[float]] = [[] for _ in loads]
        for _, (load, durations) in itertools.product(range(rounds), zip(loads, took_s, strict=True)):
            durations += await load.measurements()[name]()
        if name.endswith("a second"):
            _print(name, *(len(durations) / seconds / rounds for durations in took_s))
            continue
        for label, share in [("median", 0.5), ("p99", 0.99), *[("slowest", 1)] * (name == "long poll")]:
            _print(
                f"{name}, {label} ms",
                *(1e3 * sorted(durations)[math.ceil(share * len(durations)) - 1] for durations in took_s),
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
                first_line = process.stderr.readline()
                threading.Thread(target=deque, args=(process.stderr, 0), daemon=True).start()  # Its log.
                yield int((re.search(r"Listening on .*:(\d+)", first_line) or sys.exit(first_line))[1])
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
        loads = [Load(port, size, options.seconds, options.polls) for size, port in ports.items()]
        asyncio.run(_compare(loads, options.seconds, options.rounds))


if __name__ == "__main__":
    main()
