"""How throughput grows with the number of workers, and whether a fair share holds behind a long queue.

It starts the API, a Redis and stand-in workers, each as processes of their own. One team queues a backlog,
or several share it.
For each size of the fleet it counts the verdicts, and then another team sends submissions one at a time.
With --database, give the URL of an empty PostgreSQL database.
"""

import argparse
import statistics
import time

import psutil

from deployment import Deployment, deployed
from kerneljudge import Client
from kerneljudge.models.batches import MAX_BATCH_ITEMS
from large_database import SOURCE

_REQUEST = {"problem": "mixed_gemm", "source": SOURCE}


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
    backlog = sum(other.queue().teams.values())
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
    parser.add_argument("--teams", type=int, default=1, help="how many teams share the backlog")
    parser.add_argument("--singles", type=int, default=10)
    parser.add_argument("--database", metavar="URL")
    parser.add_argument("--processes", type=int, default=1, help="how many API processes to run")
    options, fairness = parser.parse_args(), []
    with deployed(options.database, options.processes) as service:
        other, share = service.client("other"), options.backlog // options.teams
        for large in [service.client(f"large-{number}") for number in range(options.teams)]:
            for first in range(0, share, MAX_BATCH_ITEMS):
                large.submit_batch([_REQUEST] * min(MAX_BATCH_ITEMS, share - first))
        print(" workers  sleep s  verdicts/s  of ideal  API CPU ms  in a write  host's CPU")
        for size in options.workers:
            with service.fleet(size, options.evaluation_s):
                _throughput(service, size, options.evaluation_s, options.window_s)
                fairness.append(f"{size} workers: {_fairness(other, options.singles, options.evaluation_s)}")
        with service.fleet(options.workers[-1], 0):
            _throughput(service, options.workers[-1], 0, options.window_s)
    print(*fairness, sep="\n")


if __name__ == "__main__":
    main()
