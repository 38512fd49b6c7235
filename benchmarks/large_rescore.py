"""What each step of a re-score costs the API when one of 13 problems in a large record is judged again.

    python benchmarks/large_rescore.py

Results are made up, and handed to the API without HTTP. Publishing and rolling back hold up other writes.
"""

import argparse
import asyncio
import contextlib
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from kerneljudge import RescoreRequest
from kerneljudge.settings import Settings
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue import jobs
from kerneljudge_api.rescoring import loop, publish, runs
from kerneljudge_api.service import Service
from kerneljudge_api.workers import results
from large_record import fill, made_up

_PROBLEM = "mixed_gemm"


@contextlib.contextmanager
def _timed(step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{step:24}{time.perf_counter() - started:8.2f} s", flush=True)


def _judge_some(tx: Transaction, draws: random.Random) -> int:
    for ticket in (tickets := jobs.queued(tx.db, 500)):
        results.finish(
            tx, ticket.id, made_up(_PROBLEM, draws.lognormvariate(0, 0.5) if draws.random() < 0.6 else None)
        )
    return len(tickets)


async def _rescore(desk: Service) -> None:
    driving, draws = asyncio.create_task(loop.drive_forever(desk)), random.Random(0)
    with _timed("dry run"):
        await loop.start(desk, RescoreRequest(problem=_PROBLEM, dry_run=True), None)
    with _timed("start"):
        started = await loop.start(desk, RescoreRequest(problem=_PROBLEM, review=True), None)
    with _timed(f"{started.total:,} results"):
        while await desk.record.read(runs.is_running, started.id):
            if not await desk.write(_judge_some, draws):
                await asyncio.sleep(0.05)
    with _timed("a page of the report"):
        await desk.record.read(runs.get, started.id, 0, 100)
    with _timed("publish"):
        await desk.write(publish.publish, started.id)
    with _timed("roll back"):
        await desk.write(publish.roll_back, started.id)
    driving.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--evaluations", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), parser.parse_args().evaluations)
        asyncio.run(_rescore(Service(Settings(data_dir=folder, database_url=None, redis_url=None))))


if __name__ == "__main__":
    main()
