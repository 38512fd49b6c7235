"""A process that imports one program's modules, and then forks to run it for each proxy that asks."""

import atexit
import ctypes
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading

from sitecustomize import FORK_SERVER

from kerneljudge_sandbox.confinement import linux

FOR_THE_COMMAND = (
    "kerneljudge_cli.app",
    "kerneljudge_api.server",
    "kerneljudge_worker.main",
)


def preload(program, arguments):
    if program == FORK_SERVER:
        importlib.import_module(program)._preload(arguments[1:])
        del sys.modules[program]  # It is run again, as `__main__`.
    else:
        for module in FOR_THE_COMMAND:
            importlib.import_module(module)
        # As in conftest.py: times on the CPU never settle, so a worker would sample for as long as it may.
        sys.modules["kerneljudge_worker.evaluation.phases"]._SAMPLING_S = 0.1
        # Its own modules are imported again, since their consoles look at the terminal as they are made.
        for module in [name for name in sys.modules if name.startswith(program)]:
            del sys.modules[module]
        gc.freeze()


def accept_in_child(listener):
    """Fork for each proxy, and return its connection in the child. The server itself never returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    owner = os.path.dirname(listener.getsockname()).split("-")[-2]  # The folder's name has its process id.
    while os.path.exists(f"/proc/{owner}"):
        if select.select([listener], [], [], 1)[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    os._exit(0)


def report_on(pid, connection):
    """Tell the proxy the program's id and its exit code. If the proxy is killed, the program is too."""
    try:
        connection.sendall(b"%d\n" % pid)
        if connection in select.select([connection, linux.open_process(pid)], [], [])[0]:
            os.kill(pid, signal.SIGKILL)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run(program, connection):
    request, files, _, _ = socket.recv_fds(connection, 1 << 20, 4)
    arguments, environment, proxy, numbers = marshal.loads(request)
    if pid := os.fork():
        for file in files:
            os.close(file)
        report_on(pid, connection)
    linux.die_with_parent()
    connection.close()
    for file, number in zip(files, numbers, strict=True):
        os.dup2(file, number)
    for file in set(files) - set(numbers):
        os.close(file)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(f"/proc/{proxy}/cwd")
    join_network_of(proxy)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    try:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if threading.active_count() == 1 and isinstance(ending.code, int):
            exit_at_once(ending.code)
        raise


def join_network_of(pid):
    if os.readlink(path := f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"):
        with open(path) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def exit_at_once(code):
    """Exit without freeing every object, which would copy all of the server's memory."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    gc.set_threshold(50_000)
    listener_file, program, *arguments = sys.argv[1:]
    preload(program, arguments)
    run(program, accept_in_child(socket.socket(fileno=int(listener_file))))
