"""The parts of a service as processes that a test can kill, cut off and start again."""

import contextlib
import json
import os
import random
import socket
import subprocess
from collections import Counter
from datetime import datetime

import psutil

from kerneljudge import SubmissionRequest
from tests.support.harness import COMMAND, eventually
from tests.support.kernels import PLAIN, RELU, SEGFAULT, building, submission


class Part:
    """One process of a service. It appends to the same log after a restart."""

    def __init__(self, folder, name, command, **environment):
        self.name, self.log = name, folder / f"{name}.log"
        self._command = list(map(str, command))
        self._environment = os.environ | {"KERNELJUDGE_LOG_FORMAT": "json"} | environment
        self.start()

    @classmethod
    def of(cls, folder, name, *arguments, within=(), **environment):
        """Start a `kerneljudge` command."""
        return cls(folder, name, [*within, *COMMAND, *arguments], **environment)

    def start(self):
        with self.log.open("a") as log:
            self.process = psutil.Popen(
                self._command, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()

    def events(self, words=""):
        found = []
        for line in self.log.read_text().splitlines():
            with contextlib.suppress(ValueError):
                event = json.loads(line)
                found.append(event | {"time": datetime.fromisoformat(event["time"]).timestamp()})
        return [event for event in found if words in event["message"]]

    def await_log(self, words, times=1):
        def look():
            assert self.process.poll() is None, self.log.read_text()
            return len(self.events(words)) >= times

        eventually(look)


def free_port():
    """Return a free port below those that the system gives to clients, so it stays free during a restart."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def mixed_work(draws, count):
    """Return requests, each with the verdict that is right for it."""
    kinds = [
        (lambda n: PLAIN, "accepted"),
        (lambda n: submission("return x"), "wrong_answer"),
        (lambda n: building("0", f"// {n}\n"), "accepted"),
        (lambda n: SEGFAULT, "runtime_error"),
        (lambda n: building("1", f"// {n}\n"), "wrong_answer"),
        (lambda n: building(f"undeclared_{n}"), "compile_error"),
    ]
    options = {"reference": RELU, "mode": "verify", "require_own_kernel": False, "fresh": True}
    work = [kinds[n % len(kinds)] for n in range(count)]
    draws.shuffle(work)
    return [(SubmissionRequest(source=make(n), **options), verdict) for n, (make, verdict) in enumerate(work)]


def assert_each_has_one_verdict(client, expected, apis):
    """`expected` has the right one for each id that was acknowledged."""
    stored = {one.id: one for one in client.submissions()}
    assert {key: one.result and one.result.verdict for key, one in stored.items()} == expected
    for key, one in stored.items():
        assert [evaluation.result for evaluation in client.history(key).evaluations] == [one.result]
    logged = Counter(event["submission_id"] for api in apis for event in api.events("Judged."))
    assert max(logged.values()) == 1
