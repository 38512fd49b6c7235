"""What pushing problems, the home page and a mistyped name cost, with many problems and with a tenth as many.

Two APIs run in this process, and take turns at each measurement. One problem in ten has a leaderboard. Every
request for the home page has another address, so none is answered from the cache.
"""

import argparse
import contextlib
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import httpx

from kerneljudge import Client
from kerneljudge._client.api_call import path_of
from kerneljudge.models.worker_protocol import RELEASE_HEADER
from kerneljudge.settings import Settings
from kerneljudge.version import RELEASE
from kerneljudge_api.server import ApiServer, listen
from kerneljudge_problems.catalogue import Catalogue
from large_database import HARDWARE, synthetic_result

_PROBLEMS_PER_PUSH = 1000
_TYPOS_PER_BATCH = 1000


class Deployment:
    """A running API with `size` pushed problems. Each of its other methods is one measurement."""

    def __init__(self, http: httpx.Client, client: Client, size: int) -> None:
        self._http, self._client, self._numbers = http, client, itertools.count(1)
        text, names = Catalogue().get("conv_relu_bias").source, [f"set/op_{n}" for n in range(size)]
        started = time.perf_counter()
        for start in range(0, size, _PROBLEMS_PER_PUSH):
            client.put_problems(
                {name: f"{text}# {name}\n" for name in names[start : start + _PROBLEMS_PER_PUSH]}
            )
        self.push_ms = 1000 * (time.perf_counter() - started) / size
        client.submit_batch({"problem": name, "source": "x = 1"} for name in names[::10])
        self._answer_jobs()

    def home_page(self) -> None:
        self._http.get("/", headers=self._other_host()).raise_for_status()

    def search(self) -> None:
        self._http.get("/", params={"search": f"absent {next(self._numbers)}"}).raise_for_status()

    def mistyped_name(self) -> None:
        answer = self._http.get(path_of("problems", f"set/op{next(self._numbers) % 20}"))
        assert "Did you mean" in answer.text, answer.text

    def batch_of_mistyped_names(self) -> None:
        self._client.submit_batch({"problem": f"set/op{n}", "source": "x"} for n in range(_TYPOS_PER_BATCH))

    def _other_host(self) -> dict[str, str]:
        return {"Host": f"localhost:{next(self._numbers)}"}

    def _answer_jobs(self) -> None:
        headers = {"Authorization": "Bearer worker", RELEASE_HEADER: RELEASE}
        result, slot = (
            synthetic_result("softmax", 2).model_dump(mode="json"),
            {"worker": "w", "hardware": HARDWARE},
        )
        while (leased := self._http.post("/v1/jobs/next", json=slot, headers=headers)).status_code == 200:
            job = leased.json()
            self._http.post(
                "/v1/jobs/outcome",
                json=slot
                | {"job_id": job["id"], "attempt": job["attempt"]}
                | {"outcome": result | {"problem_version": job["problem_version"]}},
                headers=headers,
            ).raise_for_status()


@contextlib.contextmanager
def _deployment(size: int) -> Iterator[Deployment]:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), worker_token="worker", database_url=None, redis_url=None)
        with (
            listen("127.0.0.1", 0, settings) as listener,
            ApiServer(settings, listener) as server,
            httpx.Client(base_url=server.url) as http,
            Client(server.url) as client,
        ):
            yield Deployment(http, client, size)


def _time_ms(measure: Callable[[Deployment], None], deployment: Deployment) -> float:
    started = time.perf_counter()
    measure(deployment)
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    sizes = options.problems // 10, options.problems
    with _deployment(sizes[0]) as few, _deployment(sizes[1]) as many:
        rows = {"push, for each problem": (few.push_ms, many.push_ms)}
        for measure in (
            Deployment.home_page,
            Deployment.mistyped_name,
            Deployment.batch_of_mistyped_names,
            Deployment.search,
        ):
            turns = [(_time_ms(measure, few), _time_ms(measure, many)) for _ in range(options.rounds)]
            rows[measure.__name__.replace("_", " ")] = tuple(map(median, zip(*turns, strict=True)))
    print(f"{'Median ms':26}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>10}")
    for name, (before, after) in rows.items():
        print(f"{name:26}{before:10.2f}{after:10.2f}{after / before:10.2f}")


if __name__ == "__main__":
    main()
