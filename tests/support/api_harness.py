"""The API alone, over real HTTP, with the test as its worker."""

import contextlib

import httpx

from kerneljudge import Client, Environment, Result, Verdict
from kerneljudge.models.worker_protocol import Job
from kerneljudge.settings import Settings
from kerneljudge_api.queue import jobs
from kerneljudge_api.server import ApiServer, listen
from kerneljudge_problems.catalogue import Catalogue
from tests.support.harness import eventually

WORKER = {"Authorization": "Bearer for-workers"}
REQUEST = {"problem": "mixed_gemm", "source": "x = 1"}
WRONG = Result.refusal(Verdict.WRONG_ANSWER, "no")
VERSIONS = Catalogue().versions()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def on(hardware, **versions):
    return Environment(
        hardware=hardware, device="cuda", timer="cuda_context_events", sandbox=[], versions=versions
    )


def accepted(speedup, hardware="NVIDIA H100", doubt=0, **fields):
    interval = (100 / speedup / (1 + doubt), 100 / speedup / (1 - doubt))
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
    def submit(self, **fields):
        response = self.post("/v1/submissions", json=REQUEST | fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def shown(self, submission_id, wait=0):
        return self.get(f"/v1/submissions/{submission_id}", params={"wait": wait}).json()

    def job(self, submission_id, route, body=None):
        body = body.model_dump(mode="json") if isinstance(body, Result) else body
        return self.post(f"/v1/jobs/{submission_id}/{route}", json=body, headers=WORKER)

    def judged(self, result, again=None, **fields):
        """`again` is the second measurement, should there be one."""
        submission_id = self.submit(**fields)
        self.job(submission_id, "claim")
        assert self.job(submission_id, "result", result).status_code == 204
        if self.shown(submission_id)["status"] == "running":
            self.work(lambda job: again or result, most=1)
        return submission_id

    def work(self, answer, most=100_000):
        """Answers what is queued, in its order, and gives the jobs."""
        done = []
        while len(done) < most:
            with self.desk.engine.connect() as db:
                tickets = jobs.queued(db, 1)
            if not tickets:
                break
            done.append(Job(**self.job(tickets[0].id, "claim").json()))
            assert self.job(done[-1].id, "result", answer(done[-1])).status_code == 204
        return done

    def rescored(self, answer, **fields):
        return self.finish(self.client.start_rescore(**fields).id, answer)

    def finish(self, rescore_id, answer):
        def is_over():
            self.work(answer)
            return self.client.rescore(rescore_id).status != "running"

        eventually(is_over)
        return self.client.rescore(rescore_id)

    def ranks(self, problem="mixed_gemm", **options):
        return [(e.rank, e.submitter, e.speedup) for e in self.client.leaderboard(problem, **options).entries]


class ExpectedCall:
    """One worker's side of the protocol."""

    def __init__(self, api, name="hand", hardware="NVIDIA H100", key="for-workers"):
        self._api, self._name, self._hardware, self._key = api, name, hardware, key

    def take(self, **options):
        reply = self._post("next", hardware=self._hardware, **options).raise_for_status()
        return Job(**reply.json()) if reply.content else None

    def beat(self, *held, **fields):
        """The jobs that it has lost."""
        own = {"name": self._name, "hardware": self._hardware, "slots": 4, **fields}
        return self._post("heartbeat", own | {"jobs": {job.id: job.attempt for job in held}}).json()["lost"]

    def answer(self, job, result):
        return self._post(f"{job.id}/result", result.model_dump(mode="json"), attempt=job.attempt).is_success

    def fail(self, job, **fields):
        return self._post(f"{job.id}/failure", {"attempt": job.attempt, "reason": "no", **fields}).is_success

    def _post(self, route, body=None, **params):
        params["worker"] = self._name
        return self._api.post(f"/v1/jobs/{route}", json=body, params=params, headers=bearer(self._key))


@contextlib.contextmanager
def started(folder, port=0, **options):
    settings = Settings(data_dir=folder, worker_token="for-workers", **{"lease_s": 600, **options})
    with (
        listen("127.0.0.1", port, settings) as listener,
        ApiServer(settings, listener) as server,
        Api(base_url=server.url, timeout=120) as api,
        Client(server.url, options.get("maintainer_token")) as client,
    ):
        api.app = server.app
        api.desk, api.client, api.url = server.app.state.desk, client, server.url
        yield api
