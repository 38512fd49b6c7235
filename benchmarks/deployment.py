"""API processes, a Redis and stand-in workers for a benchmark, each as a process of its own."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from kerneljudge import Client
from kerneljudge_cli.local.children import start_child, stop_children
from kerneljudge_cli.local.redis_server import find_redis_server, private_redis
from large_database import SOURCE

_COMMAND = [sys.executable, "-P", "-m", "kerneljudge_cli"]
_WORKERS_PER_PROCESS = 16


@dataclass(frozen=True)
class Deployment:
    """The running API processes, and the environment with which a worker joins them."""

    urls: list[str]
    environment: dict[str, str]
    key: str
    """A maintainer's key."""
    processes: list[psutil.Process]

    def client(self, team: str) -> Client:
        """Returns a client with a new key, of a team of that name."""
        with Client(self.urls[0], self.key) as client:
            return Client(self.urls[0], client.create_key(team).secret)

    def totals(self) -> tuple[float, float, float]:
        """Returns the verdicts, CPU seconds and seconds of write transactions, over all API processes."""
        texts = [
            httpx.get(
                f"{url}/metrics", headers={"Authorization": f"Bearer {self.key}"}, timeout=60, trust_env=False
            ).text
            for url in self.urls
        ]
        samples = [
            s for text in texts for family in text_string_to_metric_families(text) for s in family.samples
        ]
        names = ("kerneljudge_verdicts_total", "process_cpu_seconds_total", "kerneljudge_write_seconds_total")
        verdicts, cpu_s, write_s = (sum(s.value for s in samples if s.name == name) for name in names)
        return verdicts, cpu_s, write_s

    @contextlib.contextmanager
    def submitting(self) -> Iterator[list[float]]:
        """While entered, a team of its own submits every 20 ms. Yields the seconds that each takes."""
        took_s, stopping = list[float](), threading.Event()

        def submit(client: Client) -> None:
            while not stopping.wait(0.02):
                started = time.perf_counter()
                client.submit({"problem": "mixed_gemm", "source": SOURCE})
                took_s.append(time.perf_counter() - started)

        with self.client("bystander") as client, ThreadPoolExecutor(1) as pool:
            client.submit({"problem": "mixed_gemm", "source": SOURCE})
            submitter = pool.submit(submit, client)
            try:
                yield took_s
            finally:
                stopping.set()
            submitter.result()

    @contextlib.contextmanager
    def fleet(self, size: int, seconds: float) -> Iterator[None]:
        """While entered, runs `size` stand-in workers whose evaluations take `seconds` on average."""
        processes, share = [], min(_WORKERS_PER_PROCESS, -(-size // len(self.urls)))
        for number, first in enumerate(range(0, size, share)):
            options = [f"--workers={min(share, size - first)}", f"--seconds={seconds}"]
            environment = self.environment | {"KERNELJUDGE_URL": self.urls[number % len(self.urls)]}
            processes.append(
                start_child(
                    [sys.executable, str(Path(__file__).with_name("stand_in.py")), *options], environment
                )
            )
        try:
            with Client(self.urls[0], self.key) as client:
                while sum(group.workers for group in client.queue().workers) != size:
                    if any(process.poll() is not None for process in processes):
                        raise SystemExit("A stand-in worker has failed.")
                    time.sleep(0.5)
            yield
        finally:
            stop_children(processes, 30)


@contextlib.contextmanager
def deployed(
    database: str | None, processes: int, fill: Callable[[Path], None] | None = None
) -> Iterator[Deployment]:
    """Starts Redis and that many API processes. `fill` is first given the empty data folder."""
    with (
        tempfile.TemporaryDirectory() as folder,
        private_redis(find_redis_server() or "redis-server") as redis,
    ):
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("KERNELJUDGE_")
        }
        environment |= {"KERNELJUDGE_DATA_DIR": folder, "KERNELJUDGE_REDIS_URL": redis}
        environment |= {"KERNELJUDGE_DATABASE_URL": database or ""}
        if fill:
            fill(Path(folder))
        creating = [*_COMMAND, "keys", "create", "keeper", "--role=maintainer"]
        key = subprocess.run(
            creating, env=environment, capture_output=True, text=True, check=True
        ).stdout.strip()
        logs, servers = [Path(folder, f"{number}.log") for number in range(processes)], []
        try:
            for log in logs:
                with log.open("wb") as file:
                    servers.append(start_child([*_COMMAND, "api", "--port=0"], environment, file))
            urls = [_url_in(log, server) for log, server in zip(logs, servers, strict=True)]
            with Client(urls[0], key) as client:
                environment["KERNELJUDGE_WORKER_TOKEN"] = client.create_key("fleet", role="worker").secret
            yield Deployment(urls, environment, key, [psutil.Process(server.pid) for server in servers])
        finally:
            stop_children(servers, 30)


def _url_in(log: Path, server: subprocess.Popen[bytes]) -> str:
    while not (found := re.search(r"Listening on (http://[\d.]+:\d+)", log.read_text())):
        if server.poll() is not None:
            raise SystemExit(log.read_text())
        time.sleep(0.1)
    return found[1]


def compare_waits(usual_s: list[float], meanwhile_s: list[float]) -> str:
    """Describes the times of the submissions that were sent during some work, beside those from before it."""
    usual, ordered = statistics.median(usual_s), sorted(meanwhile_s or [0.0])
    figures = {
        "median": statistics.median(ordered),
        "p99": ordered[len(ordered) * 99 // 100],
        "slowest": ordered[-1],
    }
    described = ", ".join(f"{name} {1000 * one:.1f} ms ({one / usual:.1f}x)" for name, one in figures.items())
    return (
        f"Another team's submission usually takes {1000 * usual:.1f} ms.\n"
        f"Of {len(meanwhile_s):,} meanwhile: {described}."
    )
