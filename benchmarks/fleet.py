"""How throughput grows with the number of workers, and whether a fair share holds behind a long queue.

It starts the API, a Redis and stand-in workers, each as processes of their own. One team queues a backlog.
For each size of the fleet it counts the verdicts, and then another team sends submissions one at a time.
With --database, give the URL of an empty PostgreSQL database.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from kerneljudge import Client
from kerneljudge.models.batches import MAX_BATCH_ITEMS
from kerneljudge_cli.local.children import start_child, stop_children
from kerneljudge_cli.local.redis_server import find_redis_server, private_redis
from large_database import SOURCE

_COMMAND = [sys.executable, "-P", "-m", "kerneljudge_cli"]
_REQUEST = {"problem": "mixed_gemm", "source": SOURCE}
_WORKERS_PER_PROCESS = 16


@dataclass(frozen=True)
class Deployment:
    """The running API processes, and the environment with which a worker joins them."""

    urls: list[str]
    environment: dict[str, str]
    key: str
    """A maintainer's key."""

    def client(self, team: str) -> Client:
        """Returns a client with a new key, of a team of that name."""
        with Client(self.urls[0], self.key) as client:
            return Client(self.urls[0], client.create_key(team).secret)

    def totals(self) -> tuple[float, float, float]:
        """Returns the verdicts, CPU seconds and seconds of holding the write lock, over all API processes."""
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
def deployed(database: str | None, processes: int) -> Iterator[Deployment]:
    """Starts Redis and that many API processes."""
    with (
        tempfile.TemporaryDirectory() as folder,
        private_redis(find_redis_server() or "redis-server") as redis,
    ):
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("KERNELJUDGE_")
        }
        environment |= {"KERNELJUDGE_DATA_DIR": folder, "KERNELJUDGE_REDIS_URL": redis}
        environment |= {"KERNELJUDGE_DATABASE_URL": database or ""}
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
            yield Deployment(urls, environment, key)
        finally:
            stop_children(servers, 30)


def _url_in(log: Path, server: subprocess.Popen[bytes]) -> str:
    while not (found := re.search(r"Listening on (http://[\d.]+:\d+)", log.read_text())):
        if server.poll() is not None:
            raise SystemExit(log.read_text())
        time.sleep(0.1)
    return found[1]


def _throughput(service: Deployment, size: int, evaluation_s: float, window_s: float) -> None:
    """Counts verdicts for `window_s`, and prints a row of the table."""
    time.sleep(evaluation_s)
    psutil.cpu_percent()
    started, before = time.monotonic(), service.totals()
    time.sleep(window_s)
    spent_s, after = time.monotonic() - started, service.totals()
    verdicts, cpu_s, write_s = (b - a for a, b in zip(before, after, strict=True))
    ideal = f"{verdicts / spent_s / (size / evaluation_s):.0%}" if evaluation_s else "-"
    costs = f"{1000 * cpu_s / max(verdicts, 1):12.1f}{write_s / spent_s:12.0%}{psutil.cpu_percent():11.0f}%"
    print(f"{size:8}{evaluation_s:9.2f}{verdicts / spent_s:12.1f}{ideal:>10}{costs}", flush=True)


def _fairness(other: Client, count: int, evaluation_s: float) -> str:
    """Sends single submissions as the other team, and describes how long they waited."""
    results = [other.evaluate(_REQUEST | {"compete": False}).result for _ in range(count)]
    waits_s = [result.phases.queue_s for result in results if result and result.phases]
    waited = f"{statistics.median(waits_s):.3f} s at the median and {max(waits_s):.3f} s at most"
    backlog = max(other.queue().teams.values(), default=0)
    return f"behind {backlog:,}, another team waited {waited}: {max(waits_s) / evaluation_s:.2f} evaluations"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 4, 16, 64])
    parser.add_argument(
        "--evaluation-s",
        type=float,
        default=1.2,
        help="the mean time of one evaluation; 1.2 is 3,000 an hour",
    )
    parser.add_argument("--window-s", type=float, default=30)
    parser.add_argument("--backlog", type=int, default=110_000)
    parser.add_argument("--singles", type=int, default=10)
    parser.add_argument("--database", metavar="URL")
    parser.add_argument("--processes", type=int, default=1, help="how many API processes to run")
    options, fairness = parser.parse_args(), []
    with deployed(options.database, options.processes) as service:
        large, other = service.client("large"), service.client("other")
        for first in range(0, options.backlog, MAX_BATCH_ITEMS):
            large.submit_batch([_REQUEST] * min(MAX_BATCH_ITEMS, options.backlog - first))
        print(" workers  sleep s  verdicts/s  of ideal  API CPU ms  write lock  host's CPU")
        for size in options.workers:
            with service.fleet(size, options.evaluation_s):
                _throughput(service, size, options.evaluation_s, options.window_s)
                fairness.append(f"{size} workers: {_fairness(other, options.singles, options.evaluation_s)}")
        with service.fleet(options.workers[-1], 0):
            _throughput(service, options.workers[-1], 0, options.window_s)
    print(*fairness, sep="\n")


if __name__ == "__main__":
    main()
