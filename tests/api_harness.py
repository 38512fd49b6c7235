"""The API alone, over real HTTP, with the test as its worker."""

import contextlib

import httpx

from kerneljudge import Result
from kerneljudge.settings import Settings
from kerneljudge_api.server import ApiServer, listen

WORKER = {"Authorization": "Bearer for-workers"}
REQUEST = {"problem": "mixed_gemm", "source": "x = 1"}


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

    def judged(self, result, **fields):
        submission_id = self.submit(**fields)
        self.job(submission_id, "claim")
        assert self.job(submission_id, "result", result).status_code == 204
        return submission_id


@contextlib.contextmanager
def started(folder, **options):
    settings = Settings(data_dir=folder, worker_token="for-workers", **{"lease_s": 600, **options})
    with (
        listen("127.0.0.1", 0, settings) as listener,
        ApiServer(settings, listener) as server,
        Api(base_url=server.url, timeout=120) as api,
    ):
        api.desk = server.app.state.desk
        yield api
