"""`serve`, `api` and `worker`: the commands that run until they are stopped."""

import gc
import logging
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from kerneljudge._shared.logs import start_logging
from kerneljudge.settings import Settings
from kerneljudge_cli import options

_log = logging.getLogger("kerneljudge")

_Host = Annotated[str, typer.Option(help="Any address but loopback needs a key.")]
_Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]


def serve(
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    data: options.Data = None,
    device: options.Device = None,
    redis: options.Redis = None,
    problems: options.Problems = None,
) -> None:
    """Run the API, the queue and a worker for each GPU, on this machine."""
    settings = options.load_settings(
        data_dir=data, device=device and device.value, redis_url=redis, problems_dir=problems
    )
    options.require_worker()
    from kerneljudge_cli.local.service import local_service

    stopping = _prepare_to_run(settings)
    with local_service(settings, host, port) as service:
        _ready_for_load()
        _log.info("Listening on %s, with its data in %s.", service.url, settings.data_dir)
        service.supervise(stopping)


def api(
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    data: options.Data = None,
    redis: options.Redis = None,
    problems: options.Problems = None,
) -> None:
    """Run the API alone. It needs no torch. On PostgreSQL, several can run side by side."""
    from kerneljudge_api.server import ApiServer, listen

    settings = options.load_settings(data_dir=data, redis_url=redis, problems_dir=problems)
    stopping = _prepare_to_run(settings)
    with listen(host, port, settings) as listener, ApiServer(settings, listener) as server:
        if settings.redis_url is None:
            _log.warning("No Redis was named, so ids go to the workers directly.")
        _ready_for_load()
        _log.info("Listening on %s.", server.url)
        stopping.wait()


def worker(url: options.Url = None, redis: options.Redis = None, device: options.Device = None) -> None:
    """Run a worker for each visible GPU, or one on the CPU. Its key is KERNELJUDGE_WORKER_TOKEN."""
    settings = options.load_settings(url=url, redis_url=redis, device=device and device.value)
    options.require_worker()
    from kerneljudge_cli.local.workers import Workers
    from kerneljudge_worker.device.nvml import choose_devices
    from kerneljudge_worker.main import run_worker

    devices, stopping = choose_devices(settings.device), _prepare_to_run(settings)
    if len(devices) == 1:
        run_worker(settings, devices[0], stopping)
    else:
        with Workers(settings, devices) as workers:
            while not stopping.wait(0.5):
                workers.revive()


def _ready_for_load() -> None:
    gc.freeze()  # Or each full collection walks all that was imported, and holds up every request.
    if sys.platform == "linux":  # Each long poll is an open file, and the usual limit is 1024.
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def _prepare_to_run(settings: Settings) -> threading.Event:
    """Set up logging. The first signal sets the event that is returned, and a second ends the process."""
    start_logging(settings)
    stopping = threading.Event()

    def stop(signum: int, _: object) -> None:
        if stopping.is_set():
            os._exit(128 + signum)
        threading.Thread(target=stopping.set).start()  # This thread may be holding the event's lock.

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, stop)
    return stopping
