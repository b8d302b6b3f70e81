"""Create, upgrade and check the schema: the core's, and that of each driver with tables."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import sqlalchemy as sa
from oslo_db import exception as db_errors

from ml2core.api import ConfigError

from . import tables
from .database import Database, DatabaseUnavailable
from .engine import describe
from .transaction import Transaction

# alembic is imported where it is used: it takes 11 MB, and a server's workers never need it.
if TYPE_CHECKING:
    from alembic.config import Config

_LOCK_NAME = "ml2core-schema"
# A row of `locks`. An empty database in a cloud's place would have agents tear everything down.
_IMPORTING = "unfinished import"
_IS_IMPORTING = tables.locks.c.name == _IMPORTING


def _core_folder() -> str:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "migrations"
    return str(inside if inside.is_dir() else package.with_name("migrations"))


@dataclass(frozen=True)
class History:
    """One line of revisions: the core's, or with `folder` a driver's."""

    owner: str = "ml2core"
    folder: str | None = None

    @property
    def version_table(self) -> str:
        suffix = "" if self.folder is None else "_" + re.sub(r"\W", "_", self.owner.lower())
        return f"alembic_version{suffix}"[:59]

    def alembic_config(self) -> Config:
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", _core_folder().replace("%", "%%"))
        config.set_main_option("path_separator", "newline")
        if self.folder is not None:
            config.set_main_option("version_locations", self.folder.replace("%", "%%"))
        return config


@dataclass(frozen=True)
class Version:
    owner: str
    current: str | None
    head: str | None
    state: Literal["current", "older", "newer"]


class Schema:
    def __init__(self, database: Database, drivers: Sequence[History] = ()) -> None:
        self._database = database
        self._histories = [History(), *drivers]
        self._name = describe(database.engine.url)

    def versions(self) -> list[Version]:
        with self._named_errors():
            return self._database.read(lambda tx: self._versions(tx.connection))

    def check(self) -> None:
        """Raise `ConfigError`, with what to run, unless the schema is the code's."""
        versions = self.versions()
        self._refuse_newer(versions)
        for version in versions:
            if version.state == "older":
                raise ConfigError(
                    f"the schema of {version.owner} in {self._name} is older than the code: it is "
                    f"at {version.current or 'no revision'}, and {version.head} is needed. "
                    "Run `ml2 db upgrade` with the same configuration."
                )
        if self._is_importing():
            raise ConfigError(
                f"an import into {self._name} is running, or has not finished. Run `ml2 db "
                "import` again. To start with no data instead, drop the database and create it "
                "again."
            )

    def prepare(self) -> None:
        """Create the schema in an empty database, and check it in any other."""
        if self.is_plainly_current():
            return
        with self._exclusively() as connection:
            ours = {*tables.metadata.tables, History().version_table}
            if ours.isdisjoint(sa.inspect(connection).get_table_names()):
                self._upgrade(connection)
        self.check()

    def upgrade(self) -> None:
        with self._exclusively() as connection:
            self._refuse_newer(self._versions(connection))
            self._upgrade(connection)

    @contextlib.contextmanager
    def importing(self, check_empty: Callable[[], None]) -> Iterator[Transaction]:
        """A transaction on the newest schema. Until one such commits, `check` refuses."""
        with self._exclusively() as connection:
            self._refuse_newer(self._versions(connection))
            self._upgrade(connection)
            if not self._is_importing():
                # Another import may have ended meanwhile, and must not be marked.
                check_empty()
                connection.execute(tables.locks.insert().values(name=_IMPORTING))
        with self._named_outages(), self._database.transaction() as tx:
            # This also makes a second import wait for the first.
            tx.connection.execute(tables.locks.delete().where(_IS_IMPORTING))
            check_empty()
            yield tx

    def _is_importing(self) -> bool:
        query = sa.select(tables.locks).where(_IS_IMPORTING)
        with self._named_outages():
            return self._database.read(lambda tx: tx.connection.scalar(query)) is not None

    def is_plainly_current(self) -> bool:
        """Without alembic, which takes a fifth of a start. The core's files sort by revision."""
        newest = max(Path(_core_folder(), "versions").glob("r*.py")).name[1:5]
        with self._named_outages():
            stamp = self._database.read(lambda tx: _stamp(tx.connection, History()))
        return len(self._histories) == 1 and stamp == newest and not self._is_importing()

    def _upgrade(self, connection: sa.Connection) -> None:
        from alembic import command

        for history in self._histories:
            config = history.alembic_config()
            config.attributes.update(connection=connection, version_table=history.version_table)
            command.upgrade(config, "head")

    def _versions(self, connection: sa.Connection) -> list[Version]:
        from alembic.script import ScriptDirectory

        versions = []
        for history in self._histories:
            scripts = ScriptDirectory.from_config(history.alembic_config())
            current, head = _stamp(connection, history), scripts.get_current_head()
            if head is None:
                raise ConfigError(f"{history.owner} has no migration in {history.folder}")
            if current == head:
                versions.append(Version(history.owner, current, head, "current"))
            else:
                known = current in (None, *(script.revision for script in scripts.walk_revisions()))
                versions.append(
                    Version(history.owner, current, head, "older" if known else "newer")
                )
        return versions

    def _refuse_newer(self, versions: Sequence[Version]) -> None:
        for version in versions:
            if version.state == "newer":
                raise ConfigError(
                    f"the schema in {self._name} is newer than the code, or is another program's: "
                    f"this {version.owner} knows no revision {version.current!r}. Upgrade "
                    f"{version.owner} to the release that wrote it, or name another database in "
                    "[database] connection. `ml2 db current` shows the revisions."
                )

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[sa.Connection]:
        """A transaction that keeps out servers that are starting at the same moment."""
        with self._named_errors(), self._database.transaction() as tx:
            connection, dialect = tx.connection, tx.connection.dialect.name
            if dialect == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(0x6D6C32)))
            elif dialect == "mysql":
                connection.execute(sa.select(sa.func.get_lock(_LOCK_NAME, 3600)))
            try:
                yield connection
            finally:
                if dialect == "mysql" and not connection.invalidated:
                    connection.execute(sa.select(sa.func.release_lock(_LOCK_NAME)))

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        from alembic.util import CommandError

        try:
            with self._named_outages():
                yield
        except CommandError as error:
            raise ConfigError(f"cannot migrate {self._name}: {error}") from None

    @contextlib.contextmanager
    def _named_outages(self) -> Iterator[None]:
        try:
            yield
        except (DatabaseUnavailable, db_errors.DBError, sa.exc.DBAPIError) as error:
            named = error if isinstance(error, DatabaseUnavailable) else DatabaseUnavailable(error)
            raise ConfigError(
                f"cannot use the database {self._name}: {named.cause}. "
                "Check [database] connection, and that the database exists and may be written."
            ) from None


def _stamp(connection: sa.Connection, history: History) -> str | None:
    """The revision that the database is at."""
    if history.version_table not in sa.inspect(connection).get_table_names():
        return None
    return connection.scalar(sa.select(sa.table(history.version_table, sa.column("version_num"))))
