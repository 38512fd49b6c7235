"""What each step of a re-score costs the API when one of 13 problems in a large database is judged again.

    python benchmarks/large_rescore.py

Jobs go through the scheduler, but not through HTTP, and their results are synthetic. Publishing and rolling
back block other writes while they run.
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
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge.settings import Settings
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue import leases
from kerneljudge_api.queue.scheduler import FreeSlot
from kerneljudge_api.rescoring import loop, publish, runs
from kerneljudge_api.service.core import Service
from kerneljudge_api.workers import results
from kerneljudge_api.workers.registry import Fleet
from large_database import HARDWARE, fill, synthetic_result

_PROBLEM = "mixed_gemm"


@contextlib.contextmanager
def _timed(step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{step:24}{time.perf_counter() - started:8.2f} s", flush=True)


def _judge_some(tx: Transaction, rng: random.Random) -> int:
    """Leases up to 500 jobs and reports a result for each. Returns how many there were."""
    slot, reports = FreeSlot(":benchmark", HARDWARE), []
    for job in filter(None, leases.lease_next_jobs(tx, [slot] * 500, 60, [HARDWARE])):
        result = synthetic_result(_PROBLEM, rng.lognormvariate(0, 0.5) if rng.random() < 0.6 else None)
        reports.append(results.AttemptReport(job.id, slot.holder, job.attempt, WorkerResult(**dict(result))))
    return sum(results.record_outcomes(tx, reports, Fleet([], {}), patience_s=0))


async def _rescore(service: Service) -> None:
    advancing, rng = asyncio.create_task(loop.advance_forever(service)), random.Random(0)
    with _timed("dry run"):
        await loop.start(service, RescoreRequest(problem=_PROBLEM, dry_run=True), workers=[])
    with _timed("start"):
        started = await loop.start(service, RescoreRequest(problem=_PROBLEM, review=True), workers=[])
    with _timed(f"{started.total:,} results"):
        while await service.database.read(runs.is_running, started.id):
            if not await service.write(_judge_some, rng):
                await asyncio.sleep(0.05)
    with _timed("a page of the report"):
        await service.database.read(runs.get, started.id, 0, 100)
    with _timed("publish"):
        await service.write(publish.publish, started.id)
    with _timed("roll back"):
        await service.write(publish.roll_back, started.id, None)
    advancing.cancel()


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
