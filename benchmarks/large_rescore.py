"""What each step of a re-score costs the API when one of 13 problems in a large database is judged again.

    python benchmarks/large_rescore.py

Jobs go through the scheduler, but not through HTTP, and their results are synthetic. During each step,
submissions are sent one after another, and the slowest is shown.
"""

import argparse
import asyncio
import contextlib
import random
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from kerneljudge import RescoreRequest, SubmissionRequest
from kerneljudge.models.keys import Role
from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge.settings import Settings
from kerneljudge_api.auth.caller import Caller
from kerneljudge_api.auth.key_set import Credential
from kerneljudge_api.db.transactions import Transaction
from kerneljudge_api.queue.fleet import Fleet
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot, Turns
from kerneljudge_api.queue.starts import Claim, start_jobs
from kerneljudge_api.rescoring import loop, runs
from kerneljudge_api.service.core import Service
from kerneljudge_api.workers import results
from large_database import HARDWARE, fill, synthetic_result

_PROBLEM = "mixed_gemm"


@contextlib.asynccontextmanager
async def _timed(service: Service, step: str) -> AsyncIterator[None]:
    request, waits_s = SubmissionRequest(problem="softmax", source="x = 1", hardware="none"), [0.0]
    caller, is_over = Caller(Credential(Role.SUBMITTER), "submitter", frozenset()), False

    async def submit() -> None:
        while not is_over:
            sent_at = time.perf_counter()
            await service.submit(request, None, caller)
            waits_s.append(time.perf_counter() - sent_at)
            await asyncio.sleep(0.02)

    submitting, started = asyncio.create_task(submit()), time.perf_counter()
    yield
    spent_s, is_over = time.perf_counter() - started, True
    await submitting
    print(f"{step:24}{spent_s:8.2f} s; the slowest submission took {max(waits_s):.3f} s", flush=True)


def _judge_some(tx: Transaction, rng: random.Random) -> int:
    """Starts up to 100 jobs and reports a result for each. Returns how many there were."""
    slot, scheduler, reports = FreeSlot(":benchmark", HARDWARE), FairScheduler(tx.db, Turns(), 100), []
    claims = [Claim(job.id, job.attempts + 1, slot) for _ in range(100) if (job := scheduler.choose(slot))]
    start_jobs(tx, claims)
    for claim in claims:
        result = synthetic_result(_PROBLEM, rng.lognormvariate(0, 0.5) if rng.random() < 0.6 else None)
        reports.append(
            results.AttemptReport(claim.job_id, slot.holder, claim.attempt, WorkerResult(**dict(result)))
        )
    return sum(results.record_outcomes(tx, reports, Fleet({}, (), 0), patience_s=0))


async def _rescore(service: Service) -> None:
    advancing, rng = asyncio.create_task(loop.advance_forever(service)), random.Random(0)
    async with _timed(service, "dry run"):
        await loop.start(service, RescoreRequest(problem=_PROBLEM, dry_run=True), workers=[])
    async with _timed(service, "start"):
        started = await loop.start(service, RescoreRequest(problem=_PROBLEM, review=True), workers=[])
    async with _timed(service, f"{started.total:,} results"):
        while await service.database.read(runs.is_running, started.id):
            if not await service.write(_judge_some, rng):
                await asyncio.sleep(0.05)
    async with _timed(service, "a page of the report"):
        await service.database.read(runs.get, started.id, 0, 100)
    async with _timed(service, "publish"):
        await loop.publish_now(service, started.id)
    async with _timed(service, "roll back"):
        await loop.roll_back(service, started.id, None)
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
