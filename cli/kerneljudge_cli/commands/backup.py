"""`backup` and `restore`. They work on the database itself, so they run where the API does."""

from pathlib import Path
from typing import Annotated

import typer

from kerneljudge_cli import options
from kerneljudge_cli.display import out, print_json

_File = Annotated[Path, typer.Argument(metavar="FILE")]


def backup(file: _File, data: options.Data = None, as_json: options.AsJson = False) -> None:
    """Copy the record and the imported problems into one new file, while the service runs."""
    from kerneljudge_api.db.backup import back_up

    made = back_up(options.load_settings(data_dir=data), file)
    if as_json:
        return print_json(made)
    return out.print(
        f"Saved {made.submissions:,} submissions and {made.imported_problems:,} imported problems."
    )


def restore(file: _File, data: options.Data = None, as_json: options.AsJson = False) -> None:
    """Fill a new database from a backup of either kind of database. Start the service afterwards."""
    from kerneljudge_api.db import backup as backups

    used = backups.restore(options.load_settings(data_dir=data), file)
    if as_json:
        return print_json(used)
    return out.print(
        f"Restored {used.submissions:,} submissions and {used.imported_problems:,} imported problems."
    )
