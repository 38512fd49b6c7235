"""Python imports this as it starts. If it was asked to run a preloaded program, a server runs that instead.

This process is then the program's proxy: it passes on signals, and exits as the program does. If the server
has failed, Python reports the error from here and runs the program in the ordinary way.
"""

import contextlib
import marshal
import os
import signal
import socket
import sys
import time
import zlib

COMMAND = "kerneljudge_cli"
FORK_SERVER = "kerneljudge_sandbox.supervisor.fork_server"
PROGRAMS_FOLDER = 99
"""The descriptor at which a proxy keeps its program's folder in /proc open, for tests to find it by."""


def connect(program, arguments):
    """Return a connection to the server for that program, which is started if there is none yet."""
    # Variables that are read during the imports need a server of their own.
    fixed = {k: v for k, v in os.environ.items() if program == FORK_SERVER or k.startswith(("PYTHON", "LC_"))}
    path = f"{os.path.dirname(__file__)}/{zlib.crc32(repr((program, sorted(fixed.items()))).encode())}"
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError:
            pass  # Another process has started the server, or is about to.
        else:
            listener.listen(64)
            start_server(listener, program, arguments)
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(path):
        time.sleep(1)  # The other process has not begun to listen.
        connection.connect(path)
    return connection


def start_server(listener, program, arguments):
    import subprocess

    # With its heap in huge pages, each fork copies far fewer page tables.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    flags = sys.orig_argv[1 : sys.orig_argv.index("-m")]
    command = [sys.executable, *flags, "-m", "preload_server", str(listener.fileno()), program, *arguments]
    # Pipes, or Python's stream objects would later try to seek in whatever files replace them.
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # It is nobody's child, or it and all that it runs would count among the first caller's descendants.
    subprocess.Popen(
        ["/usr/bin/setsid", "--fork", *command], env=environment, pass_fds=[listener.fileno()], **streams
    ).wait()


def run_in_server(program, arguments):
    numbers = [0, 1, 2, int(arguments[0])] if program == FORK_SERVER else [0, 1, 2]
    connection = connect(program, arguments)
    request = marshal.dumps((arguments, dict(os.environ), os.getpid(), numbers))
    socket.send_fds(connection, [request], numbers)
    replies = connection.makefile()
    pid = int(replies.readline())
    with contextlib.suppress(FileNotFoundError):  # It has ended already.
        os.dup2(os.open(f"/proc/{pid}", os.O_PATH), PROGRAMS_FOLDER)
    for number in numbers[3:]:
        os.close(number)

    def pass_on(signum, _frame):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signum)

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, pass_on)
    status = int(replies.readline())
    if status < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(status)


if "-m" in sys.orig_argv[:4]:
    _program, *_arguments = sys.orig_argv[sys.orig_argv.index("-m") + 1 :]
    if _program in (COMMAND, FORK_SERVER):
        run_in_server(_program, _arguments)
