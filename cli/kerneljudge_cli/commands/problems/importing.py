"""`problems import`, and the options for reading problems that it shares with `problems push`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from kerneljudge import KernelJudgeError
from kerneljudge._shared.files import read_source, write_atomically
from kerneljudge.models.base import Model
from kerneljudge_cli import options
from kerneljudge_cli.display import notes, out, print_json, warn
from kerneljudge_problems.formats import Columns, ImportOptions, convert

PATH_HELP = (
    "A problem's file, a folder of them, a Parquet or JSON Lines data set, a KernelBench checkout or level, "
    "a GPU MODE task's folder, a folder of SOL-ExecBench problems, or a flashinfer-bench data set."
)
Name = Annotated[
    str | None,
    typer.Option(help="The name for one file or a GPU MODE task. By default, the file's or the task's."),
]
Prefix = Annotated[str | None, typer.Option(help="A first part for every name, as in PREFIX/NAME.")]
NameColumn = Annotated[
    str | None, typer.Option(help="A data set's column of names. By default, name or id.", metavar="COLUMN")
]
SourceColumn = Annotated[
    str | None,
    typer.Option(
        help="A data set's column of code. By default, source, code or reference.", metavar="COLUMN"
    ),
]
EntryColumn = Annotated[
    str | None,
    typer.Option(help="A data set's column with each reference's class, if not Model.", metavar="COLUMN"),
]
Tensors = Annotated[
    Path | None,
    typer.Option(help="Another folder in which to look for the workloads' safetensors files.", metavar="DIR"),
]


class _ImportOutput(Model):
    """What `problems import --json` prints."""

    folder: Path
    problems: list[str]


def import_problems(
    path: Annotated[Path, typer.Argument(help=PATH_HELP)],
    name: Name = None,
    prefix: Prefix = None,
    name_column: NameColumn = None,
    source_column: SourceColumn = None,
    entry_column: EntryColumn = None,
    tensors: Tensors = None,
    problems: Annotated[
        Path | None,
        typer.Option(
            "--problems", help="The folder to import into. By default, one in the data folder.", metavar="DIR"
        ),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(help="Overwrite existing problems that differ. Each then starts a new leaderboard."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Import problems into this host's files, under names such as kernelbench/1/19 and sol/rmsnorm_h4096."""
    settings = options.load_settings(problems_dir=problems)
    folder = settings.problems_dir or settings.imports_dir
    columns = Columns(name_column, source_column, entry_column)
    sources = convert(path, ImportOptions(name, prefix, columns, tensors, warn))
    files = {folder / f"{problem}.py": source for problem, source in sources.items()}
    if not replace and (
        edited := [f for f, source in files.items() if f.exists() and read_source(f) != source]
    ):
        raise KernelJudgeError(
            f"{edited[0]} exists and differs ({len(edited)} in all). --replace overwrites them, and each "
            "then starts a new leaderboard. Nothing was imported."
        )
    for file, source in files.items():
        write_atomically(file, source)
    if as_json:
        return print_json(_ImportOutput(folder=folder, problems=list(sources)))
    groups = Counter(problem.rpartition("/")[0] for problem in sources)
    counts = [f"{count} under {group}" if group else f"{count} problems" for group, count in groups.items()]
    out.print(
        f"Imported {', '.join(sources if len(sources) == 1 else counts)} into {folder}.", soft_wrap=True
    )
    return notes.print("For a running service, use `kerneljudge problems push` in place of `import`.")
