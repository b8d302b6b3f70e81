"""The journal's rows, and the rule that says which call waits for which.

A row is in one of four states:

    running   `lease` names a delivery; at `due_at` anyone may take it over
    due       no lease; it is delivered from `due_at` on
    waiting   no `due_at`; it becomes due when the call `after_id` is removed
    parked    neither `due_at` nor `after_id`; only the operator moves it
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import Change, chunks
from ml2core.db.clock import DatabaseNow
from ml2core.db.statements import send
from ml2core.db.tables import journal

# On one network, a call waits for every earlier call of a lower stage. A parent's update has none.
_STAGES = {
    ("network", "create"): 0,
    ("subnet", "create"): 1,
    ("port", "create"): 2,
    ("port", "update"): 2,
    ("port", "delete"): 2,
    ("subnet", "delete"): 3,
    ("network", "delete"): 4,
}


@dataclass(frozen=True)
class Call:
    id: int
    driver: str
    resource_type: str
    resource_id: str
    operation: str
    network_id: str | None
    stage: int | None
    order_key: str | None
    request_id: str
    attempts: int
    snapshot: str
    #: The latest call of another delivery that must come first.
    blocker: int | None
    #: The resources whose earlier calls must come first. See `order.py`.
    needs: Sequence[str] = ()
    #: The addresses and segments that it takes, and those that it gives up. See `reuse.py`.
    takes: Collection[str] = ()
    frees: Collection[str] = ()

    @property
    def hook(self) -> str:
        return f"{self.operation}_{self.resource_type}_postcommit"

    def change(self) -> Change:
        return msgspec.json.decode(self.snapshot, type=Change)

    def marks(self) -> Iterator[tuple[object, ...]]:
        """What this call blocks while it is pending."""
        yield from self._queues()
        for each in self.frees:
            yield self.driver, each
        if self.stage is not None:
            yield self.driver, self.network_id, self.stage

    def awaited_marks(self) -> Iterator[tuple[object, ...]]:
        """What holds this call up: the rule of `_BLOCKERS`, for calls of one delivery."""
        yield from self._queues()
        for each in (*self.needs, *self.takes):
            yield self.driver, each
        for stage in range(self.stage or 0):
            yield self.driver, self.network_id, stage

    def _queues(self) -> Iterator[tuple[object, ...]]:
        yield self.driver, self.resource_id
        if self.order_key is not None:
            yield self.driver, self.order_key


def _latest_earlier(*same: str, lower_stage: bool = False) -> sa.ScalarSelect[Any]:
    earlier = journal.alias()
    query = sa.select(earlier.c.id).where(
        *(earlier.c[name] == journal.c[name] for name in (*same, "driver")),
        earlier.c.id < journal.c.id,
        earlier.c.lease.is_distinct_from(journal.c.lease),
    )
    # Each order is that of an index, so that the first row read is the answer.
    if lower_stage:
        query = query.where(earlier.c.stage < journal.c.stage).order_by(earlier.c.stage.desc())
    return query.order_by(earlier.c.id.desc()).limit(1).scalar_subquery()


def _latest_earlier_on_mysql(same: str, stage: int | None = None) -> sa.ColumnElement[Any]:
    """In a subquery MariaDB can only walk equal keys from one end, so both ends are asked."""
    other = journal.alias()
    index = f"ix_journal_{same}_driver{'' if stage is None else '_stage'}_id"
    others = sa.select(other.c.id).with_hint(other, f"FORCE INDEX ({index})")
    others = others.limit(1).where(
        *(other.c[name] == journal.c[name] for name in (same, "driver")),
        other.c.lease.is_distinct_from(journal.c.lease),
    )
    applies = journal.c[same].is_not(None) if stage is None else journal.c.stage > stage
    if stage is not None:
        others = others.where(other.c.stage == stage)
    # MySQL sorts all the equal keys, unless the order names the index's first columns too.
    order = [other.c[same], other.c.driver, *([] if stage is None else [other.c.stage]), other.c.id]
    first = others.order_by(*order).scalar_subquery()
    earlier = others.where(other.c.id < journal.c.id)
    latest = earlier.order_by(*map(sa.desc, order)).scalar_subquery()
    return sa.case((applies & (first < journal.c.id), latest))


_MYSQL_BLOCKERS = (
    _latest_earlier_on_mysql("resource_id"),
    _latest_earlier_on_mysql("order_key"),
    *(_latest_earlier_on_mysql("network_id", stage) for stage in range(max(_STAGES.values()))),
)
_BLOCKERS = (
    _latest_earlier("resource_id"),
    _latest_earlier("order_key"),
    _latest_earlier("network_id", lower_stage=True),
)

_c = journal.c
_IDS = _c.id.in_(sa.bindparam("ids", expanding=True))
_MINE = _c.lease == sa.bindparam("token")
_LATER = DatabaseNow() + sa.bindparam("seconds", type_=sa.Double)
_IS_DUE = _c.due_at <= DatabaseNow()

_COLUMNS = [_c[name] for name in Call.__annotations__ if name in _c]
_LEASED = sa.select(*_COLUMNS, *_BLOCKERS).where(_MINE)
_MYSQL_LEASED = sa.select(*_COLUMNS, *_MYSQL_BLOCKERS).where(_MINE)
_INSERT = journal.insert().inline().values(created_at=DatabaseNow(), due_at=_LATER)
_REMOVE_DELIVERED = journal.delete().where(_IDS, _MINE)
_RENEW = journal.update().where(_MINE).values(due_at=_LATER)
_RELEASE = (
    journal.update()
    .where(_c.id == sa.bindparam("call"), _MINE)
    .values(
        lease=None,
        due_at=_LATER,
        after_id=sa.bindparam("after"),
        attempts=sa.bindparam("failures"),
        last_error=sa.func.coalesce(sa.bindparam("error", type_=sa.Text), _c.last_error),
    )
)
_ADOPTED = _c.request_id == sa.bindparam("request")
_WAKE = (
    journal.update()
    .where(_c.after_id.in_(sa.bindparam("ids", expanding=True)))
    .values(
        after_id=None,
        lease=sa.case((_ADOPTED, sa.bindparam("token", type_=sa.String))),
        due_at=sa.case((_ADOPTED, _LATER), else_=DatabaseNow()),
    )
)
_DUE = (
    sa.select(_c.id, _c.resource_id, _c.order_key, _c.attempts)
    .with_hint(journal, "FORCE INDEX (ix_journal_driver_due_at)", "mysql")
    .where(_c.driver == sa.bindparam("name"), _IS_DUE)
    .order_by(_c.due_at)
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_BEHIND = {
    name: sa.select(_c.id)
    .where(_c[name].in_(sa.bindparam("queues", expanding=True)))
    .where(_c.driver == sa.bindparam("name"), _c.after_id.is_not(None))
    .order_by(_c.id)
    .limit(sa.bindparam("most", type_=sa.Integer))
    for name in ("resource_id", "order_key")
}
_VANISHED = sa.select(_c.after_id).where(
    _c.after_id.is_not(None), ~sa.exists().where(journal.alias().c.id == _c.after_id)
)
_TAKE = (
    journal.update()
    .where(_IDS, sa.or_(_IS_DUE, _c.after_id.is_not(None)))
    .values(lease=sa.bindparam("token"), due_at=_LATER, after_id=None)
)


def new_row(driver: str, change: Change, snapshot: str, order_key: str | None) -> dict[str, Any]:
    if order_key is not None:
        order_key = hashlib.sha256(order_key.encode(errors="replace")).hexdigest()[:32]
    return {
        "driver": driver,
        "resource_id": change.current["id"],
        "operation": change.operation,
        "revision": change.current.get("revision_number", 0),
        "network_id": change.network_id,
        "stage": _STAGES.get((change.kind, change.operation)),
        "order_key": order_key,
        "request_id": change.request["request_id"],
        "snapshot": snapshot,
        "attempts": 0,
        "lease": None,
    }


def insert(connection: sa.Connection, rows: Sequence[dict[str, Any]], lease_seconds: float) -> None:
    """Add calls. One with a lease starts as running; any other is due."""
    timed = [row | {"seconds": lease_seconds if row["lease"] else 0.0} for row in rows]
    send(connection, _INSERT, timed)


def leased(connection: sa.Connection, token: str) -> list[Call]:
    """A delivery's calls, in order."""
    query = _MYSQL_LEASED if connection.dialect.name == "mysql" else _LEASED
    rows = sorted(connection.execute(query, {"token": token}), key=lambda row: row[0])
    width = len(_COLUMNS)
    return [
        Call(*row[:width], blocker=max(filter(None, row[width:]), default=None))  # type: ignore[misc]
        for row in rows
    ]


def renew(connection: sa.Connection, token: str, seconds: float) -> int:
    return connection.execute(_RENEW, {"token": token, "seconds": seconds}).rowcount


def remove_delivered(connection: sa.Connection, token: str, ids: Collection[int]) -> int:
    """Returns how many of the calls were still this delivery's."""
    return sum(
        connection.execute(_REMOVE_DELIVERED, {"token": token, "ids": some}).rowcount
        for some in chunks(ids)
    )


def release(connection: sa.Connection, token: str, rows: Sequence[dict[str, Any]]) -> int:
    """Give up calls, each as `call`, `seconds` until it is due, `after`, `failures` and `error`."""
    return connection.execute(_RELEASE, [row | {"token": token} for row in rows]).rowcount


def wake(
    connection: sa.Connection,
    delivered: Collection[int],
    request_id: str | None = None,
    token: str | None = None,
    seconds: float = 0,
) -> int:
    """Make due the calls that waited for these. Those that `request_id` made go to `token`."""
    values = {"request": request_id, "token": token, "seconds": seconds}
    return sum(
        connection.execute(_WAKE, {"ids": some, **values}).rowcount for some in chunks(delivered)
    )


def vanished_blockers(connection: sa.Connection, among: Collection[int] | None = None) -> set[int]:
    """Calls that others still wait for, though they are gone."""
    if among is not None:
        left = sa.select(_c.id).where(_IDS)
        return set(among).difference(*(connection.scalars(left, {"ids": c}) for c in chunks(among)))
    return set(connection.scalars(_VANISHED))


def any_due(drivers: Sequence[str]) -> sa.Executable:
    """One row that says, for each of the drivers, whether it has a call that is due."""
    return sa.select(*(sa.exists().where(_c.driver == name, _IS_DUE) for name in drivers))


def find_due(connection: sa.Connection, driver: str, limit: int) -> list[int]:
    """The calls that are due longest, and those queued right behind them."""
    due = connection.execute(_DUE, {"name": driver, "most": limit}).all()
    ids = [row.id for row in due]
    # Taking a whole queue saves a round of statements for each of its calls; but not behind a call
    # that has failed before, and probably will again.
    for name, behind in _BEHIND.items():
        queues = {getattr(row, name) for row in due if not row.attempts} - {None}
        if queues and len(ids) < limit:
            values = {"queues": list(queues), "name": driver, "most": limit - len(ids)}
            ids += connection.scalars(behind, values)
    return ids


def take(connection: sa.Connection, ids: Sequence[int], token: str, seconds: float) -> int:
    """Lease those of the calls that nobody else has taken meanwhile."""
    return connection.execute(_TAKE, {"ids": ids, "token": token, "seconds": seconds}).rowcount


def is_waiting(connection: sa.Connection, driver: str, resource_id: str) -> bool:
    own = _c.driver == driver, _c.resource_id == resource_id, _c.lease.is_(None)
    return connection.scalar(sa.select(_c.id).where(*own).limit(1)) is not None
