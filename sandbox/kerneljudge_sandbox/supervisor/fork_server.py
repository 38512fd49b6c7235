"""The fork server: the process that imports torch once, and then forks a keeper for each confined process.

It is unconfined and trusts the worker. It never sees a source, a seed or a token, because its children
inherit its memory. It must neither start CUDA nor compute with tensors: after either, a forked child fails
or hangs.
"""

import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

from pydantic import TypeAdapter

from kerneljudge_sandbox.adapters.startup import UnsupportedHost, import_and_check_libraries
from kerneljudge_sandbox.confinement.apply import landlock_abi
from kerneljudge_sandbox.confinement.seccomp import load_seccomp
from kerneljudge_sandbox.ipc.channel import Channel, ChannelClosed, close_files
from kerneljudge_sandbox.supervisor.keeper import fork, run_keeper
from kerneljudge_sandbox.supervisor.messages import LaunchRequest, StartFailed

_Child = Callable[[LaunchRequest, Channel, int], None]
"""What a forked child runs, given the request, its control channel and the confined process's socket."""


def serve(requests: Channel, modules: list[str]) -> None:
    """Import `modules`, then fork a child for each request until the worker closes the channel."""
    child: _Child = run_keeper
    try:
        _preload(modules)
    except UnsupportedHost as error:
        child = partial(_report_failure, str(error))  # If this process exited, the worker would not know why.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    schema = TypeAdapter(LaunchRequest)
    while True:
        try:
            received = requests.receive_with_files(schema)
        except ChannelClosed:
            return
        fork(partial(_run_child, child, requests, received.message, *received.files))
        close_files(received.files)


def _preload(modules: list[str]) -> None:
    gc.disable()  # The imports make little garbage, and the search for it would slow them by a quarter.
    architecture = os.environ.get("TORCH_CUDA_ARCH_LIST")
    import_and_check_libraries(has_gpu=architecture is not None)

    import numpy.random

    from kerneljudge_sandbox.adapters.triton_internals.preload import preload_triton

    # Otherwise a candidate would inherit the same generator as its referee.
    os.register_at_fork(after_in_child=numpy.random.seed)
    landlock_abi()  # Its first call runs a program to find the C library.
    load_seccomp()
    for module in map(importlib.import_module, modules):
        if architecture is not None and hasattr(module, "preload"):  # One-off work that only a GPU needs.
            module.preload()
    preload_triton(architecture)
    gc.freeze()  # Otherwise each child's collector would visit, and so copy, every object that torch made.
    gc.enable()


def _run_child(
    child: _Child, requests: Channel, request: LaunchRequest, control_file: int, channel_file: int
) -> None:
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child(request, Channel(socket.socket(fileno=control_file)), channel_file)


def _report_failure(reason: str, _request: LaunchRequest, control: Channel, _channel_file: int) -> None:
    control.send(StartFailed(reason=reason))


if __name__ == "__main__":
    serve(Channel(socket.socket(fileno=int(sys.argv[1]))), sys.argv[2:])
    os._exit(0)  # At an ordinary exit, Triton would list the preloaded objects as leaks in the worker's log.
