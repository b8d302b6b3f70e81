"""The operator's view of the journal: list, retry and drop pending calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ml2core.db.clock import DatabaseNow
from ml2core.db.database import Database
from ml2core.db.tables import journal

_c = journal.c
_RUNNING = sa.and_(_c.lease.is_not(None), _c.due_at > DatabaseNow())
_STATE = sa.case(
    (_RUNNING, "running"),
    (_c.after_id.is_not(None), "waiting"),
    (_c.due_at.is_(None), "parked"),
    (_c.attempts > 0, "retrying"),
    else_="due",
)


@dataclass(frozen=True)
class Selection:
    """Calls by id, driver, resource, request or state. With none of them, all."""

    ids: Sequence[int] = ()
    driver: str | None = None
    resource_ids: Sequence[str] = ()
    request_id: str | None = None
    states: Sequence[str] = ()

    def clauses(self) -> list[sa.ColumnElement[bool]]:
        wanted: tuple[tuple[sa.ColumnElement[Any], Sequence[object]], ...] = (
            (_c.id, self.ids),
            (_c.driver, [self.driver] if self.driver else ()),
            (_c.resource_id, self.resource_ids),
            (_c.request_id, [self.request_id] if self.request_id else ()),
            (_STATE, self.states),
        )
        return [column.in_(values) for column, values in wanted if values]


@dataclass(frozen=True)
class OwedCall:
    id: int
    driver: str
    hook: str
    resource_id: str
    revision: int
    state: str
    waits_for: int | None
    attempts: int
    since: float
    last_error: str | None
    request_id: str


@dataclass(frozen=True)
class Owed:
    driver: str
    calls: int = 0
    failing: int = 0
    parked: int = 0
    oldest_seconds: float = 0


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def calls(self, selection: Selection, limit: int | None = None) -> list[OwedCall]:
        hook = _c.operation + "_" + _c.resource_type + "_postcommit"
        query = sa.select(
            *(_c.id, _c.driver, hook, _c.resource_id, _c.revision, _STATE, _c.after_id),
            *(_c.attempts, _c.created_at, _c.last_error, _c.request_id),
        )
        query = query.where(*selection.clauses()).order_by(_c.id).limit(limit)
        return self._database.read(lambda tx: [OwedCall(*r) for r in tx.connection.execute(query)])

    def by_driver(self, selection: Selection) -> list[Owed]:
        query = sa.select(
            _c.driver,
            sa.func.count(),
            sa.func.count(sa.case((_c.attempts > 0, 1))),
            sa.func.count(sa.case((_STATE == "parked", 1))),
            DatabaseNow() - sa.func.min(_c.created_at),
        )
        query = query.where(*selection.clauses()).group_by(_c.driver).order_by(_c.driver)
        return self._database.read(lambda tx: [Owed(*row) for row in tx.connection.execute(query)])

    def drivers(self) -> list[str]:
        query = sa.select(_c.driver).distinct()
        return self._database.read(lambda tx: list(tx.connection.scalars(query)))

    def is_neglected(self, driver: str) -> bool:
        """Whether calls have been due for seconds, and still none is running."""
        own = sa.select(_c.id).where(_c.driver == driver)
        overdue = own.where(_c.due_at < DatabaseNow() - 2).exists()
        query = sa.select(overdue & ~own.where(_RUNNING).exists())
        return bool(self._database.read(lambda tx: tx.connection.scalar(query)))

    def retry(self, selection: Selection, *, parked: bool = True) -> int:
        """Make retrying and `parked` calls due now, with a fresh count of attempts."""
        states = ["due", "retrying", *(["parked"] if parked else [])]
        statement = (
            journal.update()
            .where(*selection.clauses(), _STATE.in_(states))
            .values(due_at=DatabaseNow(), attempts=0)
        )
        return self._database.write(lambda tx: tx.connection.execute(statement).rowcount)

    def drop(self, selection: Selection) -> int:
        """Forget calls that are not running. The sweep then frees the ids that they kept from being
        reused.
        """
        idle = sa.or_(_c.lease.is_(None), _c.due_at <= DatabaseNow())
        statement = journal.delete().where(*selection.clauses(), idle)
        return self._database.write(lambda tx: tx.connection.execute(statement).rowcount)
