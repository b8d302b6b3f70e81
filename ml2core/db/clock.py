"""The time, by the database."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class DatabaseNow(FunctionElement[float]):
    """Seconds since the epoch by the database's clock, the only one that all servers share."""

    type = sa.Double()
    inherit_cache = True


@compiles(DatabaseNow, "sqlite")
def _now_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(DatabaseNow, "mysql")
def _now_mysql(*_: Any, **__: Any) -> str:
    return "(UNIX_TIMESTAMP(NOW(6)) + 0e0)"


@compiles(DatabaseNow, "postgresql")
def _now_postgresql(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"
