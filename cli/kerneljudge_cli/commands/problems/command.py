"""The `problems` group, and its command that lists problems or shows one."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from kerneljudge import KernelJudgeError
from kerneljudge.models.problems import ProblemDetail, ProblemList, ProblemState
from kerneljudge_cli import options
from kerneljudge_cli.commands.problems import checking, importing, pushing
from kerneljudge_cli.display import out, print_json, printable, table, warn
from kerneljudge_problems.catalogue import Catalogue, detail_of, summary_of


class _ShowByDefault(TyperGroup):
    """A command group that runs `show` when no subcommand is named, so that `problems NAME` works."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = bool(args) and args[0] in (*self.commands, "--help")
        return super().parse_args(ctx, args if is_named else ["show", *args])


app = typer.Typer(
    cls=_ShowByDefault,
    help="List problems, show one (`problems NAME`), or import, check, push or retire problems.",
)


@app.command()
def show(
    name: Annotated[
        str | None, typer.Argument(help="A problem's name, to print its statement. Leave it out for a list.")
    ] = None,
    version: Annotated[str | None, typer.Option(help="Another version than the current one.")] = None,
    url: options.Url = None,
    problems: options.Problems = None,
    as_json: options.AsJson = False,
) -> None:
    """List the problems, or show one.

    They are a service's if a URL is set, otherwise those installed here.
    """
    settings = options.load_settings(url=url, problems_dir=problems)
    found: ProblemDetail | ProblemList
    if options.has_service_url(settings) and problems is None:
        with options.make_client(settings.url, as_maintainer=True) as client:
            found = client.problem(name, version=version) if name else ProblemList(items=client.problems())
    elif version is not None:
        raise KernelJudgeError("Only a service keeps versions. Name one with --url.")
    elif name:
        found = detail_of(name, Catalogue.of(settings).get(name))
    else:
        here = Catalogue.of(settings).read_all(warn)
        found = ProblemList(items=[summary_of(one, problem) for one, problem in here.items()])
    if as_json:
        print_json(found)
    elif isinstance(found, ProblemDetail):
        print(found.statement, end="")
    else:
        rows = table("Name", "Define", "Summary")
        for item in found.items:
            state = "" if item.state is ProblemState.OPEN else f" ({item.state})"
            rows.add_row(item.name + state, item.entry, printable(item.summary))
        out.print(rows)


app.command("import")(importing.import_problems)
for _command in (checking.check, pushing.push, pushing.release, pushing.schedule, pushing.retire):
    app.command()(_command)
