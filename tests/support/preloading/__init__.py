"""Makes the `kerneljudge` command and the fork server start in milliseconds, by importing their modules once.

The tests start those two programs over a hundred times, and each start would import for one to two seconds.
So while preloading is on, `sitecustomize.py` is on PYTHONPATH. It turns each such start into a request to a
process that has done the imports (`preload_server.py`), which forks and runs the program there.

The process that was started stays, as the program's proxy. The program gets its arguments, environment,
folder, network, files and signals, and it gets the program's exit code. But the program is not its child, so
walk the process tree with `descendants`. A test that starts a program with other rights must be marked
`real_processes`, which turns preloading off.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import psutil

from tests.support.preloading.sitecustomize import PROGRAMS_FOLDER

_PREFIX = "kerneljudge-preloading-"
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


@contextlib.contextmanager
def turned_on():
    """Turn preloading on for this process's descendants. The servers exit with this process."""
    if os.geteuid() != 0 and _YAMA.exists() and _YAMA.read_text().strip() != "0":
        yield  # Here a worker may trace only its own descendants.
        return
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-") as folder:
        for name in ("sitecustomize.py", "preload_server.py"):
            shutil.copy(Path(__file__).with_name(name), folder)
        with _python_path([folder, *_others()]):
            yield


def turned_off():
    """Return a context in which programs start in the ordinary way."""
    return _python_path(_others())


def program_of(process):
    """Return the process that runs a proxy's program. Any other process runs its own, and is returned."""
    try:
        folder = os.readlink(f"/proc/{process.pid}/fd/{PROGRAMS_FOLDER}")
        return psutil.Process(int(folder.removeprefix("/proc/")))
    except (OSError, ValueError, psutil.NoSuchProcess):
        return process


def descendants(process):
    """Return a process's descendants, counting each preloaded program as its proxy's child."""
    found = process.children(recursive=True)
    for proxy in [process, *found]:
        if (program := program_of(proxy)) is not proxy:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [program, *descendants(program)]
    return found


def _others():
    return [
        entry
        for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if entry and _PREFIX not in entry
    ]


def _python_path(folders):
    return mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(folders))
