"""What an operator can see: metrics, and a log that names each submission and no secret."""

import json
import logging
import os

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kerneljudge import Client, Extension, KernelJudgeError, Phases
from kerneljudge._shared.logs import NonBlockingHandler, RedactingFormatter, log_fields
from kerneljudge.settings import Settings
from kerneljudge_api.db.engine import open_database
from tests.support.api_harness import REQUEST, WRONG, FakeWorker, refused, started
from tests.support.harness import ROOT


@pytest.mark.postgres_too
def test_the_metrics_follow_the_work_and_the_docs_name_each(tmp_path, database):
    with started(tmp_path) as api:
        worker, built = FakeWorker(api), [Extension(name="a", headers="thin", cached=True)]
        worker.heartbeat(gpu_utilisation=0.75, gpu_memory_bytes=5)
        FakeWorker(api, "sick").heartbeat(state="unfit")
        api.client.submit_batch([REQUEST] * 6)
        phases = Phases(verify_s=2, time_s=1)
        worker.answer(worker.take(), refused().model_copy(update={"phases": phases, "extensions": built}))
        worker.answer(worker.take(), refused().model_copy(update={"phases": Phases(), "cached": True}))
        worker.fail(worker.take())
        worker.take()
        api.get("/v1/nothing")
        families = list(text_string_to_metric_families(api.get("/metrics").text))
    found = {
        " ".join(
            [sample.name.removeprefix("kerneljudge_"), *(sample.labels[k] for k in sorted(sample.labels))]
        ): sample.value
        for family in families
        for sample in family.samples
    }
    expected = {"queue_depth batch": 3, "queue_depth live": 0, "queue_age_seconds live": 0, "running": 1}
    expected |= {"verdicts_total NVIDIA H100 wrong_answer": 2, "evaluations_queued_total batch": 6}
    expected |= {
        "phase_seconds_sum verify": 2,
        "phase_seconds_count time": 2,
        "gpu_seconds_total NVIDIA H100": 3,
    }
    expected |= {f"cache_lookups_total {what}": 1 for what in ("result hit", "result miss", "build hit")}
    expected |= {"workers NVIDIA H100 ready": 1, "workers NVIDIA H100 unfit": 1, "gpu_utilisation fake": 0.75}
    expected |= {"retries_total failed": 1, "refusals_total 404": 1, "queue_up": 1}
    assert ({name: found.get(name) for name in expected}, found["queue_age_seconds batch"] > 0) == (
        expected,
        True,
    )
    names = {family.name.removeprefix("kerneljudge_") for family in families if "kerneljudge" in family.name}
    docs = (ROOT / "docs/how-to/operate.md").read_text()
    assert [name for name in names if not name.endswith("_created") and f"`{name}" not in docs] == []


def test_each_step_of_a_submission_is_logged_with_its_id_and_without_its_seed(tmp_path, caplog):
    caplog.set_level(logging.INFO, "kerneljudge_api")
    caplog.handler.setFormatter(RedactingFormatter(Settings(log_format="json")))
    with started(tmp_path) as api:
        sent, worker = api.submit(), FakeWorker(api)
        worker.fail(job := worker.take())
        worker.answer(worker.take(), WRONG)
    events = [json.loads(line) for line in caplog.text.splitlines()]
    steps = ["Stored.", "Leased to a worker.", "Its attempt 1 failed.", "Leased to a worker.", "Judged."]
    assert [event["message"] for event in events if event.get("submission_id") == sent] == steps
    assert (events[-1]["verdict"], job.seed in caplog.text) == ("wrong_answer", False)


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_log_hides_secrets_wherever_they_turn_up(form):
    settings = Settings(log_format=form, worker_token="hunter2-worker", submitter_tokens="ann:hunter2-ann")
    secrets = (
        f"hunter2-worker hunter2-ann kj_{'abc123' * 8} redis://:hunter2@a@host/0 /db?password=hunter2&x=1"
    )
    error = ValueError(secrets)
    record = logging.makeLogRecord(
        {"msg": secrets, "exc_info": (ValueError, error, None), **log_fields(detail=secrets)}
    )
    line = RedactingFormatter(settings).format(record)
    assert ("hunter2" in line, "abc123" in line, line.count("***@host/0")) == (False, False, 3)


def test_a_stalled_log_reader_blocks_nothing_and_is_told_how_many_lines_were_dropped():
    reading, writing = os.pipe()
    writer = NonBlockingHandler(writing, max_queued=5)
    for _ in range(100):
        writer.handle(logging.makeLogRecord({"msg": "x" * 100_000}))
    with open(reading) as log:
        lines = [log.readline() for _ in range(5)]
        writer.handle(logging.makeLogRecord({"msg": "last"}))
        lines += iter(log.readline, "last\n")
    writer.close()
    os.close(writing)
    # There are two notices if the writer took its first line while others were being dropped.
    notices = [line for line in lines if line.endswith(" lines of this log were dropped.\n")]
    dropped = sum(int(notice.split()[0]) for notice in notices)
    assert (lines[-1], lines.count("x" * 100_000 + "\n") + dropped) == (notices[-1], 100)


def test_errors_and_settings_do_not_show_the_passwords_in_addresses(tmp_path):
    with started(tmp_path) as api:
        gone = api.url.replace("://", "://any:hunter2@")
    unreachable = f"postgresql://judge:hunter2@/db?host={tmp_path}"
    for attempt in (
        lambda: Client(gone, retry_s=0).health(),
        lambda: Client("any:hunter2@host"),
        lambda: open_database(Settings(database_url=unreachable)),
        lambda: open_database(Settings(database_url="postgresql:/judge:hunter2@host")),
    ):
        with pytest.raises(KernelJudgeError) as refusal:
            attempt()
        assert "hunter2" not in str(refusal.value)
    assert "hunter2" not in repr(Settings(database_url=unreachable, redis_url="redis://:hunter2@host"))
