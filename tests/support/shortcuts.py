"""Commands and judges that skip the seconds of imports, for the tests in which starting is not the point."""

import multiprocessing
import os
import subprocess
import sys
import tempfile

_FORKS = multiprocessing.get_context("forkserver")
# Not the command's own modules, whose consoles look at the terminal as they are imported.
_FORKS.set_forkserver_preload(["kerneljudge_api.server", "kerneljudge_problems.formats", "typer"])


def run_forked(*arguments, **environment):
    """Like `run_command`, but forked, so variables that Python reads as it starts have no effect."""
    words = ["kerneljudge", *map(str, arguments)]
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as notes:
        process = _FORKS.Process(target=_run, args=(words, os.environ | environment, out.name, notes.name))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, out.read(), notes.read())


def _run(words, environment, *files):
    for number, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words
    from kerneljudge_cli.app import main

    main()


def judge_beside(judge, settings, **options):
    """Return a judge with its own settings, which uses the other's fork server and so its scratch folder."""
    return type(judge)(settings, None, launcher=judge._processes._launcher, **options)
