"""The quick way to run a statement that was built once: `fetch` for rows, and `send` for no answer.

On MariaDB and MySQL its SQL is kept and handed straight to the driver, which buffers what is sent
(see `pipeline.py`). So the error of a `send` may come from a later statement, at the latest from
the commit. Everywhere else these are plain `Connection.execute`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from ml2core.api.tables import ExactString, LongText

if TYPE_CHECKING:
    from .pipeline import Link

Select = sa.Select[*tuple[Any, ...]]
Statement = Select | sa.Insert | sa.Update | sa.Delete
Values = Mapping[str, Any]

# SQLAlchemy does nothing to their values that the driver would not.
_PLAIN_TYPES = {ExactString, LongText, sa.String, sa.Text, sa.types.NullType}
_PLAIN_TYPES |= {sa.Boolean, sa.Integer, sa.BigInteger, sa.Double}
_EMPTY: tuple[object, ...] = ([], (), set())


def fetch(connection: sa.Connection, query: Select, values: Values) -> Sequence[Any]:
    """The rows, as tuples of text and numbers. The values for an IN come as a list."""
    # The driver would write `IN ()`, which is an error.
    is_quick = link_of(connection) and not any(each in _EMPTY for each in values.values())
    if is_quick and (kept := _template(query, connection.dialect, tuple(values))):
        return fetch_sql(connection, kept.text, {**kept.constants, **values})
    return connection.execute(query, values).all()


def send(connection: sa.Connection, statement: Statement, rows: Sequence[Values]) -> None:
    """Run it for each of these rows of values, inside a transaction."""
    if not rows:
        return
    link = link_of(connection)
    if link and (kept := _template(statement, connection.dialect, tuple(rows[0]))):
        link.held += link.cursor().filled(kept.text, [{**kept.constants, **row} for row in rows])
    else:
        connection.execute(statement, rows)


def expect(connection: sa.Connection, query: Select, values: Values) -> None:
    """Say what will be fetched after the next `fetch`, so that both take one round trip.

    The query must lock nothing, since it may run and then not be asked for.
    """
    link = link_of(connection)
    if link and (kept := _template(query, connection.dialect, tuple(values))):
        link.expected = link.cursor().mogrify(kept.text, {**kept.constants, **values})


def fetch_sql(connection: sa.Connection, text: str, values: Any = None) -> Sequence[Any]:
    """Like `fetch`, for SQL in the driver's own form."""
    if not (link := link_of(connection)):
        result = connection.exec_driver_sql(text, values)
        return result.all() if result.returns_rows else ()
    try:
        return link.fetch(text, values)
    except link.Error as error:
        # Raised again below SQLAlchemy, it is translated, and a lost connection leaves the pool.
        lasting, link.failure = link.failure, error
        try:
            connection.exec_driver_sql(text, values)
        finally:
            link.failure = lasting
        raise


def send_sql(connection: sa.Connection, text: str, values: Any = None) -> None:
    """Like `send`, for SQL in the driver's own form."""
    if link := link_of(connection):
        link.held.append(link.cursor().mogrify(text, values))
    else:
        connection.exec_driver_sql(text, values)


def link_of(connection: sa.Connection) -> Link | None:
    """None if statements must go through SQLAlchemy, as they do for a listener that wants all."""
    if connection.dialect.name != "mysql" or connection.engine.dispatch.before_cursor_execute:
        return None
    link: Any = connection.connection.dbapi_connection
    return link  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Template:
    text: str
    constants: Values


@functools.lru_cache(2000)
def _template(
    statement: Statement, dialect: sa.Dialect, names: tuple[str, ...]
) -> _Template | None:
    """None if the values need SQLAlchemy's types or a column's default."""
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    assert isinstance(compiled, SQLCompiler)
    binds = compiled.binds
    if compiled.prefetch or not {type(each.type) for each in binds.values()} <= _PLAIN_TYPES:
        return None
    lists = [name for name in names if name in binds and binds[name].expanding]
    blank = {name: [None] if name in lists else None for name in names}
    expanded = compiled.construct_expanded_state(blank)
    text = expanded.statement
    for name in lists:
        # The driver writes a whole list, with its brackets, for one placeholder.
        text = text.replace(f"(%({expanded.parameter_expansion[name][0]})s)", f"%({name})s")
    constants = {name: value for name, value in expanded.parameters.items() if name not in blank}
    if any(f"%({name})s" not in text for name in names if name in binds):
        return None
    return _Template(text, constants)
