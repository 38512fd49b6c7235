"""The `backup` and `restore` commands. They work directly on the database, so run them on the API's host."""

from pathlib import Path
from typing import Annotated

import typer

from kerneljudge_cli import options
from kerneljudge_cli.display import out, print_json

_File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup's file.")]


def backup(file: _File, data: options.Data = None, as_json: options.AsJson = False) -> None:
    """Copy the database and the imported problems into one new file. The service may keep running."""
    from kerneljudge_api.db.backup import back_up

    summary = back_up(options.load_settings(data_dir=data), file)
    if as_json:
        return print_json(summary)
    return out.print(
        f"Saved {summary.submissions:,} submissions and {summary.imported_problems:,} imported problems."
    )


def restore(file: _File, data: options.Data = None, as_json: options.AsJson = False) -> None:
    """Fill a new database from a backup of either SQLite or PostgreSQL. Start the service afterwards."""
    import kerneljudge_api.db.backup

    summary = kerneljudge_api.db.backup.restore(options.load_settings(data_dir=data), file)
    if as_json:
        return print_json(summary)
    return out.print(
        f"Restored {summary.submissions:,} submissions and {summary.imported_problems:,} imported problems."
    )
