"""A temporary service for a benchmark, on one device and with empty caches."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from kerneljudge import Client, Result, Submission
from kerneljudge.settings import Settings
from kerneljudge_cli.local.service import local_service
from kerneljudge_worker.builds.support_library import SupportLibrary
from kerneljudge_worker.device.nvml import Gpu, choose_devices
from workloads import Workload


@dataclass(frozen=True)
class BenchmarkService:
    """A benchmark's running service, with methods to submit workloads to it."""

    client: Client
    gpu: Gpu | None
    folder: Path
    """The temporary folder that holds the service's `cache`, `scratch` and `data` folders."""

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def send(self, workload: Workload) -> Submission:
        return self.client.submit(workload.request())

    def result(self, submission: Submission) -> Result:
        """Waits for a submission's result."""
        while submission.result is None:
            submission = self.client.get(submission.id, wait_s=60)
        return submission.result

    def judge_all(self, workloads: list[Workload]) -> list[Result]:
        """Submits all workloads at once, each with new names, and returns their results in order."""
        return list(map(self.result, [self.send(workload.with_unique_names()) for workload in workloads]))

    def judge(self, workload: Workload) -> Result:
        """Submits a workload and returns its result. Exits if the verdict is not the expected one."""
        result = self.result(self.send(workload))
        if workload.verdict not in (None, result.verdict):
            raise SystemExit(f"{workload.name}: {result.verdict}: {result.message}")
        return result


@contextlib.contextmanager
def running_service(**settings: object) -> Iterator[BenchmarkService]:
    """Runs a service with these settings, and the environment's for the rest."""
    gpu, support = choose_devices(Settings().device)[0], SupportLibrary(Settings())
    support.await_folder(lambda: None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "scratch").mkdir()
        folders = {f"{part}_dir": folder / part for part in ("cache", "scratch", "data")}
        chosen = {"support_dir": support.root} | folders | settings
        environment = {f"KERNELJUDGE_{key.upper()}": str(value) for key, value in chosen.items()}
        with (
            mock.patch.dict(os.environ, environment, CUDA_VISIBLE_DEVICES=gpu.uuid if gpu else ""),
            (folder / "worker.log").open("wb") as log,
            local_service(Settings(), "127.0.0.1", 0, log) as local,
            Client(local.url) as client,
        ):
            local.await_worker(client)
            print(f"On {client.health().hardware[0]}, with {len(os.sched_getaffinity(0))} cores.")
            yield BenchmarkService(client, gpu, folder)
