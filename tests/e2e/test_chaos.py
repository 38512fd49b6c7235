"""Submissions to real workers, while the API, Redis, the database, workers and builds are killed at random.

The long form: `CHAOS_SUBMISSIONS=500 pytest -s tests/e2e/test_chaos.py`. `CHAOS_SEED` gives another order.
"""

import contextlib
import os
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kerneljudge import Client
from kerneljudge._shared.redis_queues import connect
from kerneljudge_cli.local.redis_server import is_reachable
from tests.support.deployment import Part, assert_each_has_one_verdict, free_port, mixed_work
from tests.support.harness import NO_THIN_HEADERS, eventually, is_gone, redis_program
from tests.support.holding import holding
from tests.support.kernels import PLAIN
from tests.support.postgres import Postgres
from tests.support.preloading import descendants, program_of

SUBMISSIONS = int(os.environ.get("CHAOS_SUBMISSIONS", 12))
SEED = int(os.environ.get("CHAOS_SEED", 7))
IS_LONG = "CHAOS_SUBMISSIONS" in os.environ

pytestmark = [pytest.mark.slow, *[pytest.mark.real_processes] * IS_LONG]


class Deployment:
    """The API, Redis and two workers, with a method to kill and restart each kind of process."""

    def __init__(self, folder, stack, postgres):
        port, socket = free_port(), folder / "r"
        self.url, self.postgres, self.draws = f"http://127.0.0.1:{port}", postgres, random.Random(SEED)
        self.redis_url = f"unix://{socket}"
        shared = {"KERNELJUDGE_WORKER_TOKEN": "for-workers", "KERNELJUDGE_REDIS_URL": self.redis_url}
        own = {"KERNELJUDGE_DATABASE_URL": postgres.new_database() if postgres else ""}
        own["KERNELJUDGE_LEASE_S"] = "10" if IS_LONG else "5"

        def part(made):
            return stack.enter_context(contextlib.closing(made))

        saving_nothing = ["--port", 0, "--unixsocket", socket, "--save", "", "--dir", folder]
        self.redis = part(Part(folder, "redis", [redis_program(), *saving_nothing]))
        self.api = part(Part.of(folder, "api", "api", "--port", port, "--data", folder, **shared, **own))
        working = ("worker", "--url", self.url, "--device", "cpu")
        shared |= NO_THIN_HEADERS
        self.workers = [part(Part.of(folder, f"worker{n}", *working, **shared)) for n in range(2)]
        self.returns, self.orphans = [], []

    def kill_at_random(self, is_over):
        """Kill each kind at least once, in a new order each round."""
        kinds = ["api", "redis", "redis_data", "worker", "build", *["database"] * bool(self.postgres)]
        while True:
            for kind in self.draws.sample(kinds, len(kinds)):
                time.sleep(self.draws.uniform(1, 6) if IS_LONG else self.draws.uniform(0, 1.5))
                if getattr(self, f"kill_{kind}")() is not False:
                    self.returns.append((kind, time.time()))
            if is_over() or not IS_LONG:
                return

    def kill_api(self):
        self._restart(self.api, "Listening on")

    def kill_redis(self):
        self._restart(self.redis)

    def kill_redis_data(self):
        """A restart loses the data too. This loses it while every connection stays open."""
        with connect(self.redis_url, 5) as redis:
            eventually(lambda: is_reachable(self.redis_url))
            redis.flushall()

    def kill_worker(self):
        worker = self.draws.choice(self.workers)
        self.orphans += descendants(worker.process)
        self._restart(worker)

    def kill_database(self):
        self.postgres.crash()
        time.sleep(self.draws.uniform(0, 2))
        self.postgres.start()

    def kill_build(self):
        """Kill the compiler, its driver, a shell, ninja or the builder."""
        height, deadline = self.draws.randrange(5), time.monotonic() + 10
        while time.monotonic() < deadline:
            for worker in self.workers:
                for process in descendants(worker.process):
                    with contextlib.suppress(psutil.Error):
                        if process.name() == "cc1plus":
                            chain = [process, *process.parents()]
                            builder = [one.name() for one in chain].index("ninja") + 1
                            return chain[min(height, builder)].kill()
            time.sleep(0.05)
        return False

    def _restart(self, part, words=None):
        before = len(part.events(words or ""))
        part.close()
        time.sleep(self.draws.uniform(0, 2))
        part.start()
        if words:
            part.await_log(words, before + 1)

    def report(self):
        judged, pauses_s = [event["time"] for event in self.api.events("Judged.")], defaultdict(list)
        for kind, at in self.returns:
            pauses_s[kind] += [then - at for then in judged if then > at][:1]
        print("Kills:", dict(Counter(kind for kind, _ in self.returns)))
        print("Longest from a return to a verdict:", {k: round(max(s), 1) for k, s in pauses_s.items() if s})
        print("Taken back:", dict(Counter(event["reason"] for event in self.api.events("Its attempt"))))


@pytest.mark.timeout(600 + 6 * SUBMISSIONS)
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"] if IS_LONG else ["postgresql"])
def test_each_acknowledged_submission_gets_one_verdict_and_the_right_one(tmp_path_factory, kind):
    with contextlib.ExitStack() as stack:
        postgres = (
            stack.enter_context(contextlib.closing(Postgres(is_durable=True))) if kind != "sqlite" else None
        )
        deployment = Deployment(tmp_path_factory.mktemp("chaos"), stack, postgres)
        for part, words in [
            (deployment.api, "Listening on"),
            *((w, "Worker ready") for w in deployment.workers),
        ]:
            part.await_log(words)
        client = stack.enter_context(Client(deployment.url, retry_s=300))
        pool = stack.enter_context(ThreadPoolExecutor(8 if IS_LONG else 4))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        work = mixed_work(random.Random(SEED), SUBMISSIONS)
        seen = [pool.submit(client.evaluate, request) for request, _ in work]
        deployment.kill_at_random(lambda: all(future.done() for future in seen))
        answers = [future.result() for future in seen]
        deployment.report()
        expected = {one.id: verdict for one, (_, verdict) in zip(answers, work, strict=True)}
        assert len(expected) == SUBMISSIONS
        assert_each_has_one_verdict(client, expected, [deployment.api])
        assert [client.get(one.id) for one in answers] == answers
        eventually(lambda: all(map(is_gone, deployment.orphans)))
        assert_sigterm_drains(deployment, client, work[0][0])


def assert_sigterm_drains(deployment, client, request):
    names = {f"-{program_of(worker.process).pid}-" for worker in deployment.workers}
    eventually(
        lambda: [any(name in one.name for name in names) for one in client.queue().fleet] == [True] * 2
    )
    with holding() as hold:
        slow = client.submit(request.model_copy(update={"source": PLAIN + hold.code})).id
        hold.await_processes()
        for worker in deployment.workers:
            worker.process.terminate()
        eventually(lambda: {one.state for one in client.queue().fleet} == {"draining"})
    assert [worker.process.wait(60) for worker in deployment.workers] == [0, 0]
    assert (client.get(slow).result.verdict, client.queue().fleet) == ("accepted", [])
