"""The API and two workers, each in a network namespace of its own, with the links cut and mended."""

import contextlib
import ctypes
import os
import random
import secrets
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from kerneljudge import Client, SubmissionRequest
from kerneljudge._shared.redis_queues import connect
from tests.support.deployment import Part, assert_each_has_one_verdict, mixed_work
from tests.support.harness import NO_THIN_HEADERS, eventually, redis_program, run_command
from tests.support.holding import holding
from tests.support.kernels import PLAIN, RELU

pytestmark = pytest.mark.slow

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
API = "10.77.0.1"
REDIS_URL = f"redis://:a-password@{API}"


def ip(*arguments):
    subprocess.run([IP, *arguments], check=True, capture_output=True)


class Network:
    """Each worker has a link to a bridge beside the API. Nothing leads to this host's own network."""

    def __init__(self, stack):
        self.hub, *self.hosts = [f"kerneljudge-{secrets.token_hex(4)}" for _ in range(3)]
        for name in (self.hub, *self.hosts):
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "set", "lo", "up")
        # A bridge without a MAC address borrows a link's, and that link still reaches the API after a cut.
        ip("-n", self.hub, "link", "add", "hub", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        ip("-n", self.hub, "address", "add", f"{API}/24", "dev", "hub")
        for number, name in enumerate(self.hosts):
            ip(
                "-n",
                self.hub,
                "link",
                "add",
                f"to{number}",
                "up",
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                name,
            )
            ip("-n", name, "address", "add", f"10.77.0.{number + 2}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
            self.mend(number)

    def cut(self, number):
        """Packets vanish, and neither end is told."""
        ip("-n", self.hub, "link", "set", f"to{number}", "nomaster")

    def mend(self, number):
        ip("-n", self.hub, "link", "set", f"to{number}", "master", "hub")

    def enter_hub(self):
        """For the calling thread alone."""
        with open(f"/run/netns/{self.hub}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def deploy(stack, folder, network):
    def key(name, role):
        return run_command("keys", "create", name, "--role", role, "--data", folder).stdout.strip()

    def part(made):
        return stack.enter_context(contextlib.closing(made))

    keys = [key("keeper", "maintainer"), key("gpus", "worker")]
    hub, shared = [IP, "netns", "exec", network.hub], {"KERNELJUDGE_REDIS_URL": REDIS_URL}
    part(
        Part(
            folder,
            "redis",
            [*hub, redis_program(), "--requirepass", "a-password", "--save", "", "--dir", folder],
        )
    )
    serving = ("api", "--host", API, "--data", folder)
    api = part(Part.of(folder, "api", *serving, within=hub, KERNELJUDGE_LEASE_S="4", **shared))
    shared |= {"KERNELJUDGE_WORKER_TOKEN": keys[1], "KERNELJUDGE_URL": f"http://{API}:8000", "NO_PROXY": API}
    shared |= NO_THIN_HEADERS
    workers = [
        part(Part.of(folder, host, "worker", "--device", "cpu", within=[IP, "netns", "exec", host], **shared))
        for host in network.hosts
    ]
    for worker in workers:
        worker.await_log("Worker ready")
    return api, workers, keys


def play(network, api, workers, client):
    expected = {}

    @contextlib.contextmanager
    def both_workers_busy():
        with holding() as hold:
            request = SubmissionRequest(
                source=PLAIN + hold.code, reference=RELU, mode="verify", require_own_kernel=False, fresh=True
            )
            expected.update({client.submit(request).id: "accepted" for _ in workers})
            hold.await_processes(len(workers))
            yield

    def await_all():
        eventually(lambda: all(one.status == "done" for one in client.submissions()), 300)

    with both_workers_busy():
        network.cut(0)
    await_all()  # The other has done both, while the first tries to deliver one.
    workers[0].await_log("Evaluated.")
    network.mend(0)
    workers[0].await_log("The API did not accept the job's outcome")

    eventually(lambda: client.queue().workers[0].workers == 2)
    with both_workers_busy():
        network.cut(0)
        network.cut(1)
    expected |= {client.submit(request).id: verdict for request, verdict in mixed_work(random.Random(0), 4)}
    eventually(lambda: not client.queue().workers)
    with connect(REDIS_URL, 5) as redis:
        redis.flushall()
    network.mend(0)
    network.mend(1)
    await_all()
    assert_each_has_one_verdict(client, expected, [api])
    eventually(lambda: [group.workers for group in client.queue().workers] == [2])


def test_a_partition_and_its_healing_lose_and_duplicate_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", API)
    with contextlib.ExitStack() as stack:
        if (
            IP is None
            or os.geteuid() != 0
            or subprocess.run(["unshare", "--net", "true"], check=False).returncode
        ):
            pytest.skip("network namespaces take root, and iproute2")
        network = Network(stack)
        api, workers, keys = deploy(stack, tmp_path, network)
        with (
            ThreadPoolExecutor(1, initializer=network.enter_hub) as hub,
            Client(f"http://{API}:8000", keys[0]) as client,
        ):
            hub.submit(play, network, api, workers, client).result()
        logs = "".join(part.log.read_text() for part in (api, *workers))
        assert not any(secret in logs for secret in (*keys, "a-password"))
