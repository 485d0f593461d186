"""Running a statement that was built once, and that every batch or request needs.

SQLite answers most of these in a fifth of the time that SQLAlchemy spends on each call. So there,
a statement is compiled once and handed straight to the driver. It may have no `IN` with a list,
and no column that Python gives a default.
"""

import sqlite3
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from ftml.service.db.schema import Row

Statement = sa.Select[*tuple[Any, ...]] | sa.Update | sa.Insert
Values = Mapping[str, Any]


def run(connection: sa.Connection, statement: Statement, values: Values) -> Sequence[Row]:
    """Execute the statement, and give its rows if it has any."""
    if connection.dialect.name != "sqlite":
        result = connection.execute(statement, values)
        return result.all() if result.returns_rows else []
    compiled = _compiled(statement, connection.dialect, tuple(values))
    try:
        return compiled(connection.connection.driver_connection, values)
    except sqlite3.Error as error:
        raise DBAPIError.instance(str(statement), None, error, sqlite3.Error) from error


def first(connection: sa.Connection, statement: Statement, values: Values) -> Row | None:
    return next(iter(run(connection, statement, values)), None)


def scalar(connection: sa.Connection, statement: Statement, values: Values) -> Any:
    row = first(connection, statement, values)
    return row and row[0]


@lru_cache(256)
def _compiled(
    statement: Statement, dialect: sa.Dialect, given: tuple[str, ...]
) -> Callable[[Any, Values], list[Any]]:
    compiled: Any = statement.compile(dialect=dialect, column_keys=list(given))
    assert not (compiled.post_compile_params or compiled.prefetch)
    text, names, columns = str(compiled), compiled.positiontup, statement.exported_columns
    encoders = [compiled.binds[n].type.dialect_impl(dialect).bind_processor(dialect) for n in names]
    decoders = [c.type.dialect_impl(dialect).result_processor(dialect, None) for c in columns]
    row = namedtuple("row", [column.key or "" for column in columns], rename=True)  # type: ignore[misc]

    def execute(driver: sqlite3.Connection, values: Values) -> list[Any]:
        bound = compiled.construct_params(values)
        rows = driver.execute(text, _converted(encoders, [bound[name] for name in names]))
        return [row._make(_converted(decoders, own) if any(decoders) else own) for own in rows]

    return execute


def _converted(converters: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    pairs = zip(converters, values, strict=True)
    return [convert(value) if convert else value for convert, value in pairs]
