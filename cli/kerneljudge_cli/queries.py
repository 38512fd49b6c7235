"""`problems` and `leaderboard`."""

from typing import Annotated

import typer

from kerneljudge import Client
from kerneljudge.problems import ProblemDetail, ProblemList
from kerneljudge_cli import options
from kerneljudge_cli.display import out, print_json, print_leaderboard, table
from kerneljudge_problems.catalogue import Catalogue


def problems(
    name: Annotated[str | None, typer.Argument(help="Print this problem's statement.")] = None,
    url: options.Url = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """List the problems, or show one: a service's if one is named, otherwise those installed here."""
    settings = options.load_settings(url=url, problems_dir=problems)
    found: ProblemDetail | ProblemList
    if "url" in settings.model_fields_set and problems is None:
        with Client(settings.url) as client:
            found = client.problem(name) if name else ProblemList(items=client.problems())
    else:
        catalogue = Catalogue(settings.problems_dir)
        found = catalogue.detail(name) if name else ProblemList(items=catalogue.summaries())
    if as_json:
        print_json(found)
    elif isinstance(found, ProblemDetail):
        print(found.statement, end="")
    else:
        rows = table("Name", "Define", "Summary")
        for item in found.items:
            rows.add_row(item.name, item.entry, item.summary)
        out.print(rows)


def leaderboard(
    problem: Annotated[str, typer.Argument(help="A problem's name.")],
    hardware: options.Hardware = None,
    url: options.Url = None,
    as_json: options.AsJson = False,
) -> None:
    """Show each submitter's best result for a problem."""
    with Client(options.load_settings(url=url).url) as client:
        (print_json if as_json else print_leaderboard)(client.leaderboard(problem, hardware))
