"""A database of many evaluations, with synthetic results of the same size as real ones."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from sqlalchemy import insert

from kerneljudge import CaseResult, Environment, KernelTime, Phases, Result, SubmissionRequest, Verdict
from kerneljudge.settings import Settings
from kerneljudge_api.db import schema
from kerneljudge_api.db.engine import open_database
from kerneljudge_api.db.text_store import store_texts
from kerneljudge_api.submissions.first_results import result_columns
from kerneljudge_problems.catalogue import Catalogue, example

VERSIONS = {name: problem.version for name, problem in Catalogue().read_all().items()}
SUBMITTERS = [f"team-{number}" for number in range(1000)]
SOURCE = example("mixed_gemm", "triton_right")
HARDWARE = "NVIDIA H100 80GB HBM3"

_CHUNK = 10_000
START = datetime(2026, 1, 1, tzinfo=UTC)
"""When the first submission was sent. One more follows each second."""


def id_of(number: int) -> str:
    """Returns the id of the submission with that number."""
    return random.Random(number).randbytes(12).hex()


def synthetic_result(problem: str, speedup: float | None) -> Result:
    """Returns an accepted result with that speed-up, or for None a wrong answer."""
    versions = dict.fromkeys(("kerneljudge", "evaluator", "python", "torch", "triton", "cuda"), "1.2.3")
    environment = Environment(
        hardware=HARDWARE, device="cuda", timer="cuda_context_events", sandbox=[], versions=versions
    )
    common = {"problem_version": VERSIONS[problem], "phases": Phases(build_s=0.4, verify_s=0.4, time_s=0.2)}
    if speedup is None:
        return Result.refusal(Verdict.WRONG_ANSWER, "It is wrong. " * 20, environment).model_copy(
            update=common
        )
    times = {"time_us": 100 / speedup, "baseline_us": 100.0, "speedup": speedup}
    case = CaseResult(parameters={"M": 512, "N": 4096}, calls_checked=99, max_abs_error=1e-3, **times)
    return Result(
        verdict=Verdict.ACCEPTED,
        message="It is right. " * 12,
        score=speedup,
        ranked=True,
        cases=[case] * 3,
        kernels=[KernelTime(name="kernel", own=True, launches=1, time_us=50)],
        environment=environment,
        **times,
        **common,
    )


def fill(folder: Path, size: int) -> None:
    """Creates a database of `size` judged submissions. The service builds the boards when it starts."""
    engine = open_database(Settings(data_dir=folder))
    with engine.connect() as db:
        db.exec_driver_sql("PRAGMA cache_size = -1000000")
        db.exec_driver_sql("PRAGMA foreign_keys = OFF")  # Submissions and evaluations name each other.
        db.execute(insert(schema.hardware).values(name=HARDWARE))
        rows = _rows(size, store_texts(db, [SOURCE])[SOURCE])
        while chunk := list(islice(rows, _CHUNK)):
            for table in (
                schema.submissions,
                schema.requests,
                schema.request_texts,
                schema.tags,
                schema.evaluations,
            ):
                names = [name for name in chunk[0] if name in table.c]
                db.execute(insert(table), [{name: row[name] for name in names} for row in chunk])
            db.commit()
        unbuilt = [{"problem": name, "version": VERSIONS[name], "revision": 0} for name in VERSIONS]
        db.execute(insert(schema.shown), unbuilt)
        db.commit()
    engine.dispose()


def _rows(size: int, source_number: int) -> Iterator[dict[str, object]]:
    """Yields one row for each submission, with the columns of all five tables. Six in ten are accepted."""
    rng, outcomes = random.Random(0), []
    for name in VERSIONS:
        request = json.dumps(
            SubmissionRequest(problem=name, source=SOURCE).model_dump() | {"source": source_number}
        )
        speedups = [rng.lognormvariate(0, 0.5) if n % 10 < 6 else None for n in range(min(size, 1000))]
        outcomes += (
            {"problem": name, "request": request, **result_columns(synthetic_result(name, x))}
            for x in speedups
        )
    common = {"status": "done", "competes": True, "purpose": "first", "rescore": 0, "priority": 1}
    common |= {"attempts": 1, "seed": "0" * 64, "counts": True, "confirmed": True, "text": source_number}
    for number in range(1, size + 1):
        tag, outcome = f"step-{number // 1000}", rng.choice(outcomes)
        identity = {"id": id_of(number), "submitter": rng.choice(SUBMITTERS), "tag": tag, "tags": [tag]}
        identity |= dict.fromkeys(("number", "submission", "evaluation"), number)
        yield (
            common
            | outcome
            | identity
            | dict.fromkeys(("created_at", "finished_at"), START + timedelta(seconds=number))
        )
