"""Writing the log without blocking."""

import subprocess
import sys

PROGRAM = """
import logging
from kerneljudge._shared.logs import start_logging
from kerneljudge.settings import Settings

start_logging(Settings(worker_token="hunter2-worker"))
logging.info("%d", "hunter2-worker")
logging.info("x" * {chars})
"""


def test_the_last_line_is_written_at_exit_and_a_faulty_record_leaks_no_secret():
    run = subprocess.run(
        [sys.executable, "-P", "-c", PROGRAM.format(chars=3)], capture_output=True, check=True
    )
    assert run.stderr.split()[1:] == [b"xxx"]


def test_a_process_exits_even_if_nobody_reads_its_log():
    command = [sys.executable, "-P", "-c", PROGRAM.format(chars=1_000_000)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
