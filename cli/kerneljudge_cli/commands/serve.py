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

_Host = Annotated[
    str,
    typer.Option(help="The address to listen on. Any but loopback requires keys or a token to be set up."),
]
_Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")]


def serve(
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    data: options.Data = None,
    device: options.Device = None,
    redis: options.Redis = None,
    problems: options.Problems = None,
) -> None:
    """Run a whole service on this machine: the API, the queue and a worker for each GPU."""
    settings = options.load_settings(
        data_dir=data, device=device and device.value, redis_url=redis, problems_dir=problems
    )
    options.require_worker()
    from kerneljudge_cli.local.service import local_service

    stopping = _set_up_logging_and_signals(settings)
    with local_service(settings, host, port) as service:
        _tune_for_load()
        _log.info("Listening on %s, with its data in %s.", service.url, settings.data_dir)
        service.supervise(stopping)


def api(
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    data: options.Data = None,
    redis: options.Redis = None,
    problems: options.Problems = None,
) -> None:
    """Run only the API, which needs no torch. With PostgreSQL, several can run side by side."""
    from kerneljudge_api.server import ApiServer, listen

    settings = options.load_settings(data_dir=data, redis_url=redis, problems_dir=problems)
    stopping = _set_up_logging_and_signals(settings)
    with listen(host, port, settings) as listener, ApiServer(settings, listener) as server:
        if settings.redis_url is None:
            _log.warning("No Redis was named, so workers ask the API for jobs.")
        _tune_for_load()
        _log.info("Listening on %s.", server.url)
        stopping.wait()


def worker(url: options.Url = None, redis: options.Redis = None, device: options.Device = None) -> None:
    """Run a worker for each visible GPU, or one on the CPU. Set its key in KERNELJUDGE_WORKER_TOKEN."""
    settings = options.load_settings(url=url, redis_url=redis, device=device and device.value)
    options.require_worker()
    from kerneljudge_cli.local.workers import Workers
    from kerneljudge_worker.device.nvml import choose_devices
    from kerneljudge_worker.main import run_worker

    devices, stopping = choose_devices(settings.device), _set_up_logging_and_signals(settings)
    if len(devices) == 1:
        run_worker(settings, devices[0], stopping)
    else:
        with Workers(settings, devices) as workers:
            while not stopping.wait(0.5):
                workers.restart_dead()


def _tune_for_load() -> None:
    """Prepares this process to serve many requests at once."""
    gc.freeze()  # Otherwise each full collection scans all imported objects, and delays every request.
    # A request gives up the GIL dozens of times, and beside a busy thread waits this long to get it back.
    sys.setswitchinterval(0.0005)
    if sys.platform == "linux":  # Each long poll holds a file descriptor, and the usual limit is 1024.
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def _set_up_logging_and_signals(settings: Settings) -> threading.Event:
    """Starts logging, and returns an event that the first SIGINT or SIGTERM sets.

    A second one exits at once.
    """
    start_logging(settings)
    stopping = threading.Event()

    def stop(signum: int, _: object) -> None:
        if stopping.is_set():
            os._exit(128 + signum)
        # From another thread, because the signal may have interrupted this one inside the event's lock.
        threading.Thread(target=stopping.set).start()

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, stop)
    return stopping
