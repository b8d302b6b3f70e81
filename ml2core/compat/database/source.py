"""Read Neutron's tables as they were at one moment."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ml2core.api import ConfigError, chunks
from ml2core.db.engine import begin_snapshot, describe, parse_url

Row = dict[str, Any]

#: The revisions of the schema's expand branch, by the release that brought them.
_RELEASES = {
    "2023.1": "fc153938cdc1",
    "2023.2": "93f394357a27 6f1145bff34c 682c319773d7 0aefee21cd87 b1199a3adbef c33da356b165 "
    "89c58a70ceba",
    "2024.1": "0e6eff810791",
    "2024.2": "175fa80908e1 5bcb7b31ec7d",
    "2025.1": "ad80a9f07c5c",
    "2025.2": "d553edeb540f",
    "2026.1": "b1bca967e19d",
    "2026.2": "bdae3a00c493 a00aa97899c0 a1b2c3d4e5f6 c7f8d9e0f1a2",
}
_CONTRACT_HEAD = "5c85685d616d"
_PAGE_ROWS = 1000


class Source:
    """A table that this release of Neutron lacks reads as an empty one."""

    def __init__(self, connection: sa.Connection, url: sa.URL) -> None:
        self._connection, self._url = connection, url
        self.name = describe(url)
        with _named_errors(url):
            begin_snapshot(connection)
            self.tables = set(sa.inspect(connection).get_table_names())
        self._filled = {name for name in self.tables if self._fetch(_all(name).limit(1))}
        #: The tables that have rows, and that nothing has read yet.
        self.unread = set(self._filled)
        self.release = self._release()

    def rows(self, table: str, *where: sa.ColumnElement[bool]) -> list[Row]:
        self.unread.discard(table)
        return self._fetch(_all(table).where(*where)) if table in self._filled else []

    def having(self, table: str, column: str, values: Iterable[Any]) -> list[Row]:
        """The rows that have one of these values in a column."""
        self.unread.discard(table)
        wanted = chunks(set(values) - {None}) if table in self._filled else ()
        return [row for some in wanted for row in self.rows(table, sa.column(column).in_(some))]

    def pages(self, table: str, key: str) -> Iterator[list[Row]]:
        self.unread.discard(table)
        query = rest = _all(table).order_by(sa.column(key)).limit(_PAGE_ROWS)
        while table in self._filled and (page := self._fetch(rest)):
            yield page
            rest = query.where(sa.column(key) > page[-1][key])

    def count(self, table: str) -> int:
        query = sa.select(sa.func.count().label("rows")).select_from(sa.table(table))
        return self._fetch(query)[0]["rows"] if table in self._filled else 0

    def keys(self, table: str) -> list[str]:
        """Each row's primary key, or without one its number. Other columns may hold secrets."""
        with _named_errors(self._url):
            columns = sa.inspect(self._connection).get_pk_constraint(table)["constrained_columns"]
        if not columns:
            return [f"row {number + 1}" for number in range(self.count(table))]
        rows = self._fetch(sa.select(*map(sa.column, columns)).select_from(sa.table(table)))
        return ["/".join(map(str, row.values())) for row in rows]

    def _fetch(self, query: sa.Executable) -> list[Row]:
        with _named_errors(self._url):
            result = self._connection.execute(query)
            names = list(result.keys())
            return [dict(zip(names, row, strict=True)) for row in result.all()]

    def _release(self) -> str:
        if "standardattributes" not in self.tables:
            raise ConfigError(
                f"{self.name} is not a database of Neutron's. Give the URL that neutron.conf has "
                "as [database] connection."
            )
        found = {row["version_num"] for row in self.rows("alembic_version")}
        for release, revisions in _RELEASES.items():
            if any(found == {each, _CONTRACT_HEAD} for each in revisions.split()):
                return release
        raise ConfigError(
            f"the alembic_version of {self.name} is {', '.join(sorted(found)) or 'missing'}, which "
            f"is not that of a Neutron from {min(_RELEASES)} to {max(_RELEASES)}. Bring an older "
            "one up to date with `neutron-db-manage upgrade heads`; a newer one needs a newer "
            "ml2core."
        )


def _all(table: str) -> sa.Select[Any]:
    return sa.select(sa.text("*")).select_from(sa.table(table))


@contextlib.contextmanager
def snapshot(text: str) -> Iterator[Source]:
    """Open the database at this URL, in a transaction that cannot write."""
    # DevStack's URL names a plugin of SQLAlchemy's that only it installs.
    url = parse_url(text, "The address of Neutron's database").difference_update_query(["plugin"])
    with _named_errors(url):
        connection = _engine(url).connect()
    with connection:
        yield Source(connection, url)


def _engine(url: sa.URL) -> sa.Engine:
    if (backend := url.get_backend_name()) == "sqlite":
        file = Path(url.database or "").absolute().as_uri()
        url = url.set(database=file, query={"mode": "ro", "uri": "true"})
    else:
        encoding = {"charset": "utf8mb4"} if backend == "mysql" else {"client_encoding": "utf8"}
        url = url.set(query={"connect_timeout": "10", **url.query, **encoding})
    try:
        return sa.create_engine(
            url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool, hide_parameters=True
        )
    except ImportError as error:
        raise ConfigError(
            f"reading {describe(url)} needs the module {error.name}; "
            f"install ml2core with its '{backend}' extra."
        ) from None


@contextlib.contextmanager
def _named_errors(url: sa.URL) -> Iterator[None]:
    try:
        yield
    # A driver raises the last three for a bad parameter in the URL.
    except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:
        reason = " ".join(str(getattr(error, "orig", None) or error).split())
        for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
            reason = reason.replace(secret, "***")
        raise ConfigError(f"cannot read {describe(url)}: {reason}") from None
