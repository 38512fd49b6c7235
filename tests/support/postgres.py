"""A private PostgreSQL server for the tests, on a Unix socket."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from glob import glob
from pathlib import Path

import psycopg


def _program(name):
    folders = [*os.get_exec_path(), *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, "The tests need PostgreSQL's server; `make test` installs it."
    return found


class Postgres:
    """A running server with its data in a temporary folder. Unless `is_durable`, it skips fsync."""

    def __init__(self, *, is_durable=False):
        self._folder = Path(tempfile.mkdtemp(prefix="kerneljudge-postgres-"))
        self._options = ["-c", "listen_addresses=", "-k", str(self._folder), *([] if is_durable else ["-F"])]
        self._as_owner = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._as_owner["user"] = "nobody"
        initdb = [_program("initdb"), "--no-sync", "--auth=trust", "--username=judge", "--encoding=UTF8"]
        subprocess.run([*initdb, "--locale=C.UTF-8", "data"], check=True, **self._as_owner)
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [_program("postgres"), "-D", "data", *self._options], **self._as_owner
        )
        while True:
            with contextlib.suppress(psycopg.OperationalError):
                return self._execute("SELECT 1")
            assert self.process.poll() is None, "PostgreSQL did not start"
            time.sleep(0.05)

    def crash(self):
        """Stops the server as a power cut would: it saves nothing, and has to recover when it starts."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def new_database(self):
        """Creates an empty database, and returns its URL."""
        self._execute(f"CREATE DATABASE {(name := f'test_{secrets.token_hex(4)}')}")
        return self._url(name)

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def _url(self, name):
        return f"postgresql://judge@/{name}?host={self._folder}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)
