"""Compare what a plugin's migrations make with the tables that it describes."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import sqlalchemy as sa

from ml2core.db.database import Database
from ml2core.db.schema import History, Schema
from ml2core.db.transaction import Transaction
from ml2core.engine.checks import tables_of

from . import rules
from .bench import ServiceBench


def check_migrations(bench: ServiceBench, further: Sequence[sa.Table], directory: Path) -> None:
    report, server = bench.report, bench.server
    report.scene = "the schema of a new database"
    used = [table for part in bench.parts for table in tables_of(part)]
    described = {name: t for one in (*used, *further) for name, t in one.metadata.tables.items()}
    if not described and not bench.subject.migrations:
        return
    before, after = _without_plugin(bench, directory), server.database.read(_definitions)
    changed = {table for table, _ in before - after}
    known = {table for table, _ in before}
    changed |= {table for table, _ in after - before if table in known}
    for name in sorted(changed):
        report.fault(rules.MIGRATIONS, f"The table {name}", "is not the plugin's, and was altered")
    new = {table for table, _ in after} - known - {History(bench.name, "").version_table}
    for name in sorted(new - described.keys()):
        report.fault(rules.MIGRATIONS, f"The table {name}", "is made, but not described")
    for name, table in described.items():
        if name not in new | known:
            report.fault(rules.MIGRATIONS, f"The table {name}", "is described, but not made")
        elif found := server.database.read(functools.partial(_differences, table=table)):
            report.fault(rules.MIGRATIONS, f"The table {name}", "; ".join(found))
    report.check(rules.MIGRATIONS, True)


def _without_plugin(bench: ServiceBench, directory: Path) -> set[tuple[str, str]]:
    """The definitions that the core's migrations and the other drivers' make."""
    conf, others = bench.server.conf, bench.server.drivers.histories()
    directory.mkdir()
    conf.set_override("connection", f"sqlite:///{directory}/plain.db", "database")
    try:
        database = Database(conf)
        try:
            Schema(database, [each for each in others if each.owner != bench.name]).upgrade()
            return database.read(_definitions)
        finally:
            database.close()
    finally:
        conf.set_override("connection", None, "database")


def _definitions(tx: Transaction) -> set[tuple[str, str]]:
    """Each table's name, with the lines of SQL that made it and its indexes."""
    rows = tx.connection.execute(sa.text("SELECT tbl_name, sql FROM sqlite_master"))
    return {(table, line.strip(", \t")) for table, sql in rows for line in (sql or "").splitlines()}


def _differences(tx: Transaction, table: sa.Table) -> list[str]:
    found = sa.Table(table.name, sa.MetaData(), autoload_with=tx.connection, resolve_fks=False)
    wanted, made = set(_in_words(table, tx)), set(_in_words(found, tx))
    return [
        *(f"lacks {each}" for each in sorted(wanted - made)),
        *(f"has {each}, which is not described" for each in sorted(made - wanted)),
    ]


def _in_words(table: sa.Table, tx: Transaction) -> Iterator[str]:
    for column in table.c:
        kind = column.type.compile(tx.connection.dialect)
        yield f"the column {column.name} {kind}{'' if column.nullable else ' NOT NULL'}"
    yield f"the primary key ({', '.join(table.primary_key.columns.keys())})"
    for index in table.indexes:
        yield f"the {'unique key' if index.unique else 'index'} ({', '.join(index.columns.keys())})"
    for key in table.constraints:
        if isinstance(key, sa.UniqueConstraint):
            yield f"the unique key ({', '.join(key.columns.keys())})"
