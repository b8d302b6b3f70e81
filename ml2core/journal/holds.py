"""Keep a freed segment or address out of use until drivers have received the change that freed it.

Otherwise a late retry would tear down what the next tenant has built on it.
"""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import Change, chunks
from ml2core.db.tables import holds, journal


@dataclass(frozen=True)
class Hold:
    #: A port or network. The calls about it, or anything on it, that exist now must come first.
    scope: str
    #: JSON for the code that releases it.
    freed: dict[str, Any]


def _has_pending(scope_column: sa.Column[Any]) -> sa.Exists:
    return sa.exists().where(
        scope_column == holds.c.scope,
        journal.c.driver.in_(sa.bindparam("drivers", expanding=True)),
        journal.c.id <= holds.c.last_call,
    )


_LAST_CALL = sa.select(sa.func.coalesce(sa.func.max(journal.c.id), 0)).scalar_subquery()
_INSERT = holds.insert().values(last_call=_LAST_CALL)
_READY_HOLDS = sa.select(holds).where(
    ~_has_pending(journal.c.resource_id), ~_has_pending(journal.c.network_id)
)
_LOCK_READY_HOLDS = (
    _READY_HOLDS.where(holds.c.scope.in_(sa.bindparam("scopes", expanding=True)))
    .order_by(holds.c.id)
    .with_for_update()
)
_DELETE = holds.delete().where(holds.c.id.in_(sa.bindparam("ids", expanding=True)))


def scope_of(change: Change, freed_scopes: Collection[str]) -> str:
    """What a call that is on no network counts as being on, in a write that frees something.

    A floating IP's address is freed by its port's delete, for which a driver may have no hook.
    """
    return next((each for each in change.had if each in freed_scopes), next(iter(freed_scopes)))


def insert(connection: sa.Connection, new: Sequence[Hold]) -> None:
    rows = [
        {"id": uuid.uuid4().hex, "scope": h.scope, "freed": msgspec.json.encode(h.freed).decode()}
        for h in new
    ]
    connection.execute(_INSERT, rows)


def ready_scopes(connection: sa.Connection, drivers: Sequence[str]) -> set[str]:
    """The scopes with a hold for which none of these drivers has a pending call."""
    query = _READY_HOLDS.with_only_columns(holds.c.scope).limit(5000)
    return set(connection.scalars(query, {"drivers": drivers}))


def take_ready(
    connection: sa.Connection, drivers: Sequence[str], scopes: Collection[str]
) -> list[dict[str, Any]]:
    """Remove the holds of these scopes that are ready, and return what they held."""
    freed = []
    for some in chunks(scopes):
        rows = connection.execute(_LOCK_READY_HOLDS, {"drivers": drivers, "scopes": some}).all()
        for ids in chunks(row.id for row in rows):
            connection.execute(_DELETE, {"ids": ids})
        freed += [msgspec.json.decode(row.freed) for row in rows]
    return freed
