"""Testing a column against a list of values, in the form that is fastest on each database."""

from typing import Any

from sqlalchemy import ARRAY, Boolean, ColumnElement, any_, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class _IsAmong(FunctionElement[bool]):
    """Two forms of one condition: for SQLite, and for PostgreSQL."""

    type = Boolean()
    inherit_cache = True
    _is_implicitly_boolean = True  # Or SQLite would get `... = 1`, and use no index.


@compiles(_IsAmong)
def _compile(element: _IsAmong, compiler: SQLCompiler, **options: Any) -> str:
    for_sqlite, for_postgresql = element.clauses
    return compiler.process(for_sqlite if compiler.dialect.name == "sqlite" else for_postgresql, **options)


def is_among(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Returns the condition that the column's value is in the list that is passed as that parameter.

    With IN, each length of the list would be another statement, which PostgreSQL has to parse and plan.
    """
    array = bindparam(parameter, type_=ARRAY(column.type))
    return _IsAmong(column.in_(bindparam(parameter, expanding=True)), column == any_(array))
