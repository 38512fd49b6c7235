"""Pruning a large database while the service answers. It fails if any board has changed."""

import argparse
import time
from datetime import UTC, datetime, timedelta
from functools import partial

from deployment import compare_waits, deployed
from kerneljudge import Client
from large_database import START, VERSIONS, fill


def _boards(client: Client) -> list[object]:
    boards = [(client.leaderboard(name, limit=10_000), client.records(name)) for name in VERSIONS]
    return [*boards, client.overall(limit=10_000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=1_000_000)
    parser.add_argument("--before-s", type=float, default=10, help="for how long to measure the usual time")
    options = parser.parse_args()
    age = datetime.now(UTC) - START - timedelta(seconds=options.evaluations + 1)  # That of the newest.
    with (
        deployed(None, 1, partial(fill, size=options.evaluations)) as service,
        Client(service.urls[0], service.key) as client,
    ):
        before = _boards(client)
        with service.submitting() as usual_s:
            time.sleep(options.before_s)
        started = time.perf_counter()
        with service.submitting() as meanwhile_s:
            report = client.prune(older_than_days=age / timedelta(days=1))
        print(
            f"Deleted {report.deleted:,} and kept {report.kept:,} in {time.perf_counter() - started:.0f} s."
        )
        print(compare_waits(usual_s, meanwhile_s))
        if _boards(client) != before:
            raise SystemExit("A board has changed.")
        print("Every board is unchanged.")


if __name__ == "__main__":
    main()
