"""`leaderboard`."""

from typing import Annotated

import typer

from kerneljudge import Client
from kerneljudge_cli import options
from kerneljudge_cli.display import print_json, print_leaderboard


def leaderboard(
    problem: Annotated[str, typer.Argument(help="A problem's name.")],
    hardware: options.Hardware = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Show each submitter's best result for a problem."""
    with Client(options.load_settings(url=url).url) as client:
        (print_json if as_json else print_leaderboard)(client.leaderboard(problem, hardware))
