"""Tables that behave the same on every database. Migrations rely on these as they are."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

__all__ = ["LongText", "column", "create_tables", "new_metadata", "resource_table"]


class ExactString(sa.TypeDecorator[str]):
    """Text that compares and sorts by code point, with case and trailing spaces counting."""

    impl = sa.String
    cache_ok = True


class LongText(sa.TypeDecorator[str]):
    impl = sa.Text
    cache_ok = True


@compiles(ExactString, "mysql")
def _exact_string_mysql(type_: ExactString, compiler: Any, **_: Any) -> str:
    collation = "utf8mb4_nopad_bin" if compiler.dialect.is_mariadb else "utf8mb4_0900_bin"
    return f"VARCHAR({type_.length}) CHARACTER SET utf8mb4 COLLATE {collation}"


@compiles(ExactString, "postgresql")
def _exact_string_postgresql(type_: ExactString, compiler: Any, **_: Any) -> str:
    return f'VARCHAR({type_.length}) COLLATE "C"'


@compiles(LongText, "mysql")
def _long_text_mysql(type_: LongText, compiler: Any, **_: Any) -> str:
    return "LONGTEXT CHARACTER SET utf8mb4"


def column(name: str, kind: Any, *args: Any, **options: Any) -> sa.Column[Any]:
    """A column that is NOT NULL unless told otherwise. A number as `kind` is a text's length."""
    options.setdefault("nullable", False)
    return sa.Column(name, ExactString(kind) if isinstance(kind, int) else kind, *args, **options)


def new_metadata() -> sa.MetaData:
    """Constraints get names, so that a later migration can find them on every database."""
    return sa.MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
        }
    )


def resource_table(metadata: sa.MetaData, name: str, *more: Any, paged: bool = False) -> sa.Table:
    """The table of a resource that has a project, a name, a revision and timestamps.

    `document` is the whole resource as JSON. Every other column is a copy of the attribute of
    its name, or of the one in `info["attribute"]`, kept for filters, sorting and constraints.
    A table that grows large is `paged`: it has indexes for pages in the order of name and of age.
    """
    orders = [("name", "id"), ("created_at", "id")] if paged else [("name",)]
    return sa.Table(
        name,
        metadata,
        column("id", 36, primary_key=True),
        column("project_id", 255),
        column("name", 255),
        column("description", 255),
        column("revision_number", sa.BigInteger),
        column("created_at", 20),
        column("updated_at", 20),
        column("document", LongText),
        sa.Index(None, "project_id", "id"),
        *(sa.Index(None, *key) for key in orders),
        *more,
    )


def create_tables(connection: sa.Connection, *tables: sa.Table) -> None:
    """For migrations. MariaDB cannot roll DDL back, so this finishes what a killed run began."""
    for table in tables:
        table.create(connection, checkfirst=True)
        for index in table.indexes:
            index.create(connection, checkfirst=True)
