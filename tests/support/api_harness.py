"""Runs the API alone, over real HTTP, and lets a test act as its workers."""

import contextlib
import functools
import tempfile
from pathlib import Path
from unittest import mock

import httpx

from kerneljudge import Client, Environment, Result, Verdict
from kerneljudge.models.worker_protocol import RELEASE_HEADER, Job
from kerneljudge.settings import Settings
from kerneljudge.version import RELEASE
from kerneljudge_api.db.engine import open_database
from kerneljudge_api.problems import files
from kerneljudge_api.queue import leases
from kerneljudge_api.queue.scheduler import FairScheduler, FreeSlot
from kerneljudge_api.server import ApiServer, listen
from kerneljudge_problems.catalogue import Catalogue
from tests.support.harness import eventually

WORKER = {"Authorization": "Bearer for-workers", RELEASE_HEADER: RELEASE}
"""The headers of a worker's request."""
REQUEST = {"problem": "mixed_gemm", "source": "x = 1"}
WRONG = Result.refusal(Verdict.WRONG_ANSWER, "no")
files.read_problem = functools.cache(files.read_problem)  # Each API would parse every problem again.
VERSIONS = {name: problem.version for name, problem in Catalogue().read_all().items()}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def on(hardware, **versions):
    """Returns the environment of a result that was measured on that hardware."""
    return Environment(
        hardware=hardware, device="cuda", timer="cuda_context_events", sandbox=[], versions=versions
    )


def accepted(speedup, hardware="NVIDIA H100", uncertainty=0, **fields):
    """Returns a ranked result for mixed_gemm. `uncertainty` is the relative half-width of its interval."""
    interval = (100 / speedup / (1 + uncertainty), 100 / speedup / (1 - uncertainty))
    case = {
        "interval_us": interval,
        "baseline_interval_us": (100, 100),
        "baseline_us": 100,
        "time_us": 100 / speedup,
        "speedup": speedup,
    }
    return Result(
        **{
            "ranked": True,
            "problem_version": VERSIONS["mixed_gemm"],
            "message": "",
            "score": min(speedup, 3),
            "environment": on(hardware),
            **fields,
        },
        verdict="accepted",
        speedup=speedup,
        time_us=100 / speedup,
        cases=[{"parameters": {"n": 1}, "calls_checked": 1, "max_abs_error": 0, **case}],
    )


def refused(verdict="wrong_answer", message="no", version=VERSIONS["mixed_gemm"]):
    result = Result.refusal(Verdict(verdict), message, on("NVIDIA H100"))
    return result.model_copy(update={"problem_version": version})


def assert_refused(response, status, words):
    assert (response.status_code, response.headers["Content-Type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert words in response.json()["detail"]
    assert len(response.content) < 1000


class Api(httpx.Client):
    """An HTTP client of the API under test, with shortcuts for submitting and for judging.

    `started` also gives it `url`, `app`, `service`, `client` (a `kerneljudge.Client`, as a maintainer if
    there is a maintainers' token), `worker` (the `FakeWorker` that the shortcuts use) and `stop`.
    """

    def submit(self, **fields):
        """Submits `REQUEST` with those fields changed, and returns the submission's id."""
        response = self.post("/v1/submissions", json=REQUEST | fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def shown(self, submission_id, wait=0):
        """Returns the submission as JSON."""
        return self.get(f"/v1/submissions/{submission_id}", params={"wait": wait}).json()

    def take(self, expected_id=None):
        """Leases the next job through the scheduler, on whichever hardware it wants. Or returns None."""
        with self.service.database.engine.connect() as db:
            upcoming = FairScheduler(db, self.service.turns, 1).choose(FreeSlot(holder="", hardware=None))
        job = upcoming and self.worker.take(hardware=upcoming.lane.hardware)
        assert expected_id in (None, job and job.id), "Another job is ahead of it in the queue."
        return job

    def judged(self, result, again=None, **fields):
        """Submits, gives the job that result, and returns the submission's id.

        If a second measurement is queued, it gets `again`, or else the same result.
        """
        submission_id = self.submit(**fields)
        assert self.worker.answer(self.take(submission_id), result)
        if self.shown(submission_id)["status"] == "running":
            self.work(lambda job: again or result, most=1)
        return submission_id

    def work(self, answer, most=100_000):
        """Gives each queued job the result `answer(job)`, in the scheduler's order. Returns the jobs."""
        done = []
        while len(done) < most and (job := self.take()):
            done.append(job)
            assert self.worker.answer(job, answer(job))
        return done

    def rescored(self, answer, **fields):
        """Starts a re-score with those fields, and then does as `finish`."""
        return self.finish(self.client.start_rescore(**fields).id, answer)

    def finish(self, rescore_id, answer):
        """Answers jobs until the re-score has stopped running, and returns it."""

        def is_over():
            self.work(answer)
            return self.client.rescore(rescore_id).status != "running"

        eventually(is_over)
        return self.client.rescore(rescore_id)

    def ranks(self, problem="mixed_gemm", **options):
        """Returns the leaderboard as (rank, submitter, speed-up)."""
        return [(e.rank, e.submitter, e.speedup) for e in self.client.leaderboard(problem, **options).entries]


class FakeWorker:
    """A worker's side of the protocol, with no judge behind it."""

    def __init__(self, api, name="fake", hardware="NVIDIA H100", key="for-workers"):
        self.name = name
        self._api, self._hardware, self._headers = api, hardware, WORKER | bearer(key)

    def take(self, wait=0, **slot):
        """Starts the next job that suits it. None if there is none."""
        return self._job_in(self._post("next", self._slot(**slot) | {"wait_s": wait}))

    def start(self, job_id, attempt=1, **slot):
        """Starts that job, as if it had been dequeued. None if the API refuses."""
        return self._job_in(self._post("start", self._slot(**slot) | {"job_id": job_id, "attempt": attempt}))

    def heartbeat(self, *held, **fields):
        """Sends a heartbeat that lists those jobs. Returns the ids of the ones that it has lost."""
        report = {"name": self.name, "hardware": self._hardware, "slots": 4, **fields}
        return self._post("heartbeat", report | {"jobs": {job.id: job.attempt for job in held}}).json()[
            "lost"
        ]

    def answer(self, job, result):
        """Delivers a result. Returns False if the job is not this worker's."""
        return self._report(job.id, job.attempt, result.model_dump(mode="json"))

    def fail(self, job, attempt=None, **fields):
        """Reports a failure. Returns False if the job is not this worker's."""
        return self._report(job.id, job.attempt if attempt is None else attempt, {"reason": "no", **fields})

    def _report(self, job_id, attempt, outcome):
        response = self._post(
            "outcome", {"worker": self.name, "job_id": job_id, "attempt": attempt, "outcome": outcome}
        )
        assert response.status_code in (200, 503, 507), response.text
        return response.is_success and response.json()["is_accepted"]

    def _slot(self, hardware=None, **fields):
        return {"worker": self.name, "hardware": hardware or self._hardware, **fields}

    def _job_in(self, response):
        return Job(**response.json()) if response.raise_for_status().content else None

    def _post(self, route, body):
        return self._api.post(f"/v1/jobs/{route}", json=body, headers=self._headers)


def expire_leases(api):
    """Has the API take back every running job, as if its lease had ended."""
    with api.service.database.engine.connect() as db:
        before = set(leases.running(db))
        with mock.patch.object(api.service.leases, "expired", lambda held: list(before.intersection(held))):
            eventually(lambda: db.rollback() or before.isdisjoint(leases.running(db)))


@functools.cache
def _empty_database():
    """The content of a new SQLite database. Copying it is much quicker than running the migrations."""
    with tempfile.TemporaryDirectory() as folder:
        open_database(Settings(data_dir=folder, database_url=None)).dispose()
        return Path(folder, "kerneljudge.db").read_bytes()


@contextlib.contextmanager
def started(folder, port=0, **options):
    """Runs the API with its data in `folder` and with those settings, and yields an `Api` for it."""
    settings = Settings(data_dir=folder, worker_token="for-workers", **{"lease_s": 600, **options})
    if settings.database_url is None and not (file := settings.data_dir / "kerneljudge.db").exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_empty_database())
    with (
        listen("127.0.0.1", port, settings) as listener,
        ApiServer(settings, listener) as server,
        Api(base_url=server.url, timeout=120) as api,
        Client(server.url, options.get("maintainer_token")) as client,
    ):
        api.app, api.service, api.url = server.app, server.app.state.service, server.url
        api.client, api.worker = client, FakeWorker(api, "harness")
        api.stop = server.__exit__
        yield api
