"""The process that imports torch once and forks every confined process.

Trusts the worker. It sees no source, seed or token, since its children inherit its memory. It must neither
start CUDA nor compute with tensors: after either, a forked child fails or hangs.
"""

import gc
import importlib
import os
import signal
import socket
import sys
from functools import partial
from unittest import mock

from pydantic import TypeAdapter

from kerneljudge_sandbox.confinement.policy import Launch
from kerneljudge_sandbox.confinement.seccomp import load_seccomp
from kerneljudge_sandbox.ipc.channel import Channel, ChannelClosed, close_files
from kerneljudge_sandbox.supervisor.keeper import fork, keep


def serve(orders: Channel, modules: list[str]) -> None:
    _import_ahead(modules)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    schema = TypeAdapter(Launch)
    while True:
        try:
            order = orders.receive_with_files(schema)
        except ChannelClosed:
            return
        fork(partial(_become_keeper, orders, order.message, *order.files))
        close_files(order.files)


def _import_ahead(modules: list[str]) -> None:
    gc.disable()  # The imports make little garbage, and the search for it would slow them by a quarter.
    import torch

    from kerneljudge_sandbox.supervisor.preload_triton import warm_triton

    load_seccomp()
    # torch's extension builder asks this as it is imported, and the real answer would start CUDA.
    with mock.patch.object(torch.cuda, "is_available", return_value=True):
        importlib.import_module("torch.utils.cpp_extension")
    for module in modules:
        importlib.import_module(module)
    warm_triton(os.environ.get("TORCH_CUDA_ARCH_LIST"))
    gc.freeze()  # Or each child's collector would walk, and so copy, all that torch has made.
    gc.enable()


def _become_keeper(orders: Channel, launch: Launch, lifeline_file: int, channel_file: int) -> None:
    orders.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    keep(launch, Channel(socket.socket(fileno=lifeline_file)), channel_file)


if __name__ == "__main__":
    serve(Channel(socket.socket(fileno=int(sys.argv[1]))), sys.argv[2:])
