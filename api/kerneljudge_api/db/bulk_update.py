"""Updating many rows with one statement, where each row gets values of its own.

`executemany` runs a statement for each row, which for a verdict costs several times as much.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table

_MAX_ROWS = 200


def update_rows(db: Connection, table: Table, rows: Sequence[Mapping[str, Any]], **common: Any) -> None:
    """Updates the row that each mapping's first item identifies, with its other items and with `common`.

    All mappings must have the same keys.
    """
    if not rows:
        return
    names, dialect = tuple(rows[0]), db.dialect
    shared = [_for_driver(table, name, [value], dialect)[0] for name, value in common.items()]
    for start in range(0, len(rows), _MAX_ROWS):
        some = rows[start : start + _MAX_ROWS]
        columns = [_for_driver(table, name, [row[name] for row in some], dialect) for name in names]
        if dialect.name == "sqlite":
            values = [value for row in zip(*columns, strict=True) for value in row]
            db.exec_driver_sql(_for_sqlite(table, names, tuple(common), len(some)), (*values, *shared))
        else:
            db.exec_driver_sql(_for_postgresql(table, names, tuple(common), dialect), (*shared, *columns))


def _for_driver(table: Table, name: str, values: list[Any], dialect: Dialect) -> list[Any]:
    convert = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
    return values if convert is None else list(map(convert, values))


@lru_cache(maxsize=1024)
def _for_sqlite(table: Table, names: tuple[str, ...], common: tuple[str, ...], count: int) -> str:
    values = ", ".join([f"({', '.join('?' * len(names))})"] * count)
    return (
        f"WITH given ({', '.join(names)}) AS (VALUES {values}) UPDATE {table.name} "
        f"SET {_assignments(names, common, '?')} FROM given WHERE {table.name}.{names[0]} = given.{names[0]}"
    )


@lru_cache(maxsize=64)
def _for_postgresql(table: Table, names: tuple[str, ...], common: tuple[str, ...], dialect: Dialect) -> str:
    # Without a length, since a cast would cut a text that is too long where the column refuses it.
    kinds = (table.c[name].type.compile(dialect).partition("(")[0] for name in names)
    arrays = ", ".join(f"%b::{kind}[]" for kind in kinds)
    return (
        f"UPDATE {table.name} SET {_assignments(names, common, '%s')} "
        f"FROM unnest({arrays}) AS given ({', '.join(names)}) "
        f"WHERE {table.name}.{names[0]} = given.{names[0]}"
    )


def _assignments(names: tuple[str, ...], common: tuple[str, ...], placeholder: str) -> str:
    own = [f"{name} = given.{name}" for name in names[1:]]
    return ", ".join([*own, *(f"{name} = {placeholder}" for name in common)])
