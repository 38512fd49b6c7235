"""A database of many evaluations, with made-up results of the size that real ones have."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import insert

from kerneljudge import CaseResult, Environment, KernelTime, Phases, Result, SubmissionRequest, Verdict
from kerneljudge.settings import Settings
from kerneljudge_api import schema
from kerneljudge_api.database import open_database
from kerneljudge_api.settling import columns_of
from kerneljudge_problems.catalogue import Catalogue, example

VERSIONS = Catalogue().versions()
SUBMITTERS = [f"team-{number}" for number in range(1000)]
SOURCE = example("mixed_gemm", "triton_right")
HARDWARE = "NVIDIA H100 80GB HBM3"

_CHUNK = 10_000
_START = datetime(2026, 1, 1, tzinfo=UTC)


def id_of(number: int) -> str:
    return random.Random(number).randbytes(12).hex()


def made_up(problem: str, speedup: float | None) -> Result:
    versions = dict.fromkeys(("kerneljudge", "evaluator", "python", "torch", "triton", "cuda"), "1.2.3")
    environment = Environment(
        hardware=HARDWARE, device="cuda", timer="cuda_context_events", sandbox=[], versions=versions
    )
    alike = {"problem_version": VERSIONS[problem], "phases": Phases(build_s=0.4, verify_s=0.4, time_s=0.2)}
    if speedup is None:
        return Result.refusal(Verdict.WRONG_ANSWER, "It is wrong. " * 20, environment).model_copy(
            update=alike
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
        **alike,
    )


def fill(folder: Path, size: int) -> None:
    """Six in ten are accepted. The service builds the boards when it starts."""
    draws, engine = random.Random(0), open_database(Settings(data_dir=folder))
    kinds = [
        (name, draws.lognormvariate(0, 0.5) if n % 10 < 6 else None)
        for name in VERSIONS
        for n in range(min(size, 1000))
    ]
    outcomes = [{"problem": name, **columns_of(made_up(name, speedup))} for name, speedup in kinds]
    request = SubmissionRequest(problem="mixed_gemm", source=SOURCE).model_dump(mode="json")
    texts = {name: json.dumps(request | {"problem": name}) for name in VERSIONS}
    alike = {
        "status": "done",
        "competes": True,
        "purpose": "first",
        "rescore": 0,
        "priority": 1,
        "attempts": 1,
    }
    alike |= {"seed": "0" * 64, "counts": True, "confirmed": True}

    def row(number: int) -> dict[str, object]:
        at, tag, outcome = (
            _START + timedelta(seconds=number),
            f"step-{number // 1000}",
            draws.choice(outcomes),
        )
        numbers = dict.fromkeys(("number", "submission", "evaluation"), number)
        own = {"id": id_of(number), "submitter": draws.choice(SUBMITTERS), "tag": tag, "tags": [tag]}
        return (
            alike
            | outcome
            | numbers
            | own
            | {"created_at": at, "finished_at": at, "request": texts[outcome["problem"]]}
        )

    with engine.connect() as db:
        db.exec_driver_sql("PRAGMA cache_size = -1000000")
        for start in range(1, size + 1, _CHUNK):
            rows = [row(number) for number in range(start, min(start + _CHUNK, size + 1))]
            for table in (schema.submissions, schema.requests, schema.tags, schema.evaluations):
                names = [name for name in rows[0] if name in table.c]
                db.execute(insert(table), [{name: one[name] for name in names} for one in rows])
            db.commit()
        db.execute(
            insert(schema.shown), [{"problem": n, "version": v, "revision": 0} for n, v in VERSIONS.items()]
        )
        db.commit()
    engine.dispose()
