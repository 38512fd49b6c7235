"""Real processes for the tests: the command, a service, and a Redis."""

import contextlib
import http.server
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from kerneljudge import Client, SubmissionRequest
from kerneljudge_cli.local.redis_server import find_redis_server
from kerneljudge_problems.catalogue import Catalogue
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task
from tests.support.kernels import RELU
from tests.support.preloading import program_of

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "kerneljudge_cli"]

NO_THIN_HEADERS = {"KERNELJUDGE_THIN_HEADERS": "false"}
"""For a worker that builds nothing with torch's headers. It then starts with one known kernel fewer."""

alone = pytest.mark.skipif(
    "PYTEST_XDIST_WORKER" in os.environ, reason="it needs the GPU alone: run it without -n"
)
"""For a GPU test that times a call, among others. Beside other tests' kernels, a judge gives no time."""


def redis_program():
    program = find_redis_server()
    assert program, "The tests need redis-server or valkey-server on PATH; `make test` installs one."
    return program


def evaluate(judge, source, reference=RELU, **options):
    """Evaluate against an inline reference. By default plain PyTorch is allowed, and nothing is timed."""
    options = {"mode": "verify", "require_own_kernel": False, **options}
    request = SubmissionRequest(source=source, reference=reference, **options)
    return judge.evaluate(Task(request, None, "seed"))


def evaluate_files(judge, files, entry_point=None, reference=RELU, source=None, **options):
    """Like `evaluate`, for a submission of several files."""
    return evaluate(judge, source, reference, files=files, entry_point=entry_point, **options)


def evaluate_named(judge, source, problem, **options):
    """Evaluate against a problem's text as the catalogue would hold it, with the product's defaults."""
    request = SubmissionRequest(source=source, problem="mine", **options)
    return judge.evaluate(Task(request, problem, "seed"))


def evaluate_bundled(judge, problem, source, **options):
    """Evaluate against the bundled problem of that name."""
    request = SubmissionRequest(source=source, problem=problem, **options)
    return judge.evaluate(Task(request, Catalogue().get(problem).source, secrets.token_hex(8)))


def eventually(look, seconds=120):
    """Call `look` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def scripted_server(*replies):
    """Serve the replies in order, and yield the URL and the list of requests received.

    A reply is (status, JSON, headers), or None to hang up.
    """
    left, requests = list(replies), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append({"path": self.path, "headers": self.headers, "body": body and json.loads(body)})
            if (reply := left.pop(0)) is not None:
                self.send_response(reply[0])
                for name, value in {"Content-Type": "application/json", **reply[2]}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

        do_GET = do_POST

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_command(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@dataclass
class Running:
    """A `kerneljudge` command that runs in the background, and its log."""

    process: psutil.Popen
    log: Path

    @property
    def url(self):
        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"Listening on (http://[\d.]+:\d+)", self.log.read_text())

        return eventually(listening)[1]

    def child(self, word):
        """Return the one child process whose last argument contains `word`."""
        children = program_of(self.process).children()
        (found,) = [child for child in children if word in " ".join(child.cmdline()).split()[-1]]
        return found


@contextlib.contextmanager
def running(folder, *arguments, **environment):
    """Run a `kerneljudge` command during the block, and print its log afterwards."""
    log = folder / f"{arguments[0]}-{secrets.token_hex(2)}.log"
    with log.open("w") as file:
        command = [*COMMAND, *map(str, arguments)]
        process = psutil.Popen(command, env=os.environ | environment, stdout=file, stderr=file)
    try:
        yield Running(process, log)
    finally:
        if process.poll() is None:
            process.terminate()
        process.wait(60)
        print(log.read_text())


@contextlib.contextmanager
def serving(folder, device="cpu", **environment):
    """Run `kerneljudge serve`, and yield it and a client of it once its worker is ready."""
    arguments = ["serve", "--port", 0, "--data", folder / "data", "--device", device]
    with running(folder, *arguments, **environment) as service, Client(service.url) as client:
        eventually(lambda: client.health().hardware)
        yield service, client


def judge_beside(judge, settings, **options):
    """Return a judge with its own settings, which uses the other's fork server and so its scratch folder."""
    return Judge(settings, None, launcher=judge._processes._launcher, **options)
