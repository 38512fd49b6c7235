"""The list of all commands, and the program's entry point."""

import io
import sys
from typing import Annotated

import typer

from kerneljudge.errors import KernelJudgeError
from kerneljudge.version import __version__
from kerneljudge_cli.commands import (
    backup,
    build_support,
    demo,
    doctor,
    evaluate,
    judged_code,
    keys,
    maintenance,
    prune,
    queries,
    serve,
)
from kerneljudge_cli.commands.batch import follow
from kerneljudge_cli.commands.batch.command import batch
from kerneljudge_cli.commands.compare.command import compare
from kerneljudge_cli.commands.mcp.command import mcp
from kerneljudge_cli.commands.problems import command as problems_command
from kerneljudge_cli.commands.sweep.command import sweep
from kerneljudge_cli.display import notes

EXIT_CANNOT_RUN = 2
"""The exit status for an error that stops a command. Status 1 is for a result, such as a refused kernel."""

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve.serve)
app.command()(serve.api)
app.command()(serve.worker)
app.command("eval")(evaluate.evaluate)
app.command()(evaluate.submit)
app.command()(compare)
app.command()(mcp)
app.command()(batch)
app.add_typer(follow.app, name="batches")
app.command()(sweep)
app.add_typer(problems_command.app, name="problems")
app.command()(queries.leaderboard)
app.command()(queries.submissions)
app.command()(judged_code.code)
app.command()(queries.export)
app.command()(queries.queue)
app.command()(maintenance.rescore)
app.add_typer(maintenance.rescores, name="rescores")
app.command()(maintenance.disqualify)
app.command()(maintenance.reinstate)
app.command()(maintenance.replay)
app.add_typer(keys.app, name="keys")
app.command()(keys.actions)
app.command()(prune.prune)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(demo.demo)
app.command()(doctor.doctor)
app.command()(build_support.build_support)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"kerneljudge {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Verify, time and score GPU kernels."""


def main() -> None:
    """Runs the command, and prints a `KernelJudgeError` as a message without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII terminal has no µ.
    try:
        app(prog_name="kerneljudge")
    except KernelJudgeError as error:
        notes.print(f"error: {error}", style="red", soft_wrap=True)
        sys.exit(EXIT_CANNOT_RUN)
