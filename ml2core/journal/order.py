"""Which call waits for which because one resource refers to another.

- A call waits for the earlier calls about all that its resource has begun to refer to.
- A delete waits for the earlier calls of the resources that referred to it.
- The end of a resync waits for all of its replay.

`calls.py` orders the calls of one resource, of one key, and of a network with its subnets and
ports. A call only ever waits for an earlier one, and is checked again when that one has been
delivered.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec
import sqlalchemy as sa

from ml2core.api import chunks
from ml2core.db.tables import journal

from .calls import Call

#: A kind that refers, and the kind that it refers to, as they are called in the names of hooks.
Link = tuple[str, str]

#: The stages order these at no cost, and let a port overtake its network's update.
_STAGED = {("subnet", "network"), ("port", "network"), ("port", "subnet")}

_c, _earlier = journal.c, journal.alias().c
_ABOUT = sa.select(_c.resource_id, _c.id).where(
    _c.resource_id.in_(sa.bindparam("ids", expanding=True)),
    _c.driver == sa.bindparam("name"),
    _c.lease.is_distinct_from(sa.bindparam("token")),
)


def _latest_earlier(*where: sa.ColumnElement[bool]) -> sa.Executable:
    """Each of some calls, with the latest such call of another delivery."""
    latest = sa.select(_earlier.id).where(
        _earlier.driver == _c.driver,
        _earlier.id < _c.id,
        _earlier.lease.is_distinct_from(_c.lease),
        *where,
    )
    latest = latest.order_by(_earlier.id.desc()).limit(1)
    own = _c.id.in_(sa.bindparam("ids", expanding=True))
    return sa.select(_c.id, latest.scalar_subquery()).where(own)


# No column holds references. The search is only among the kinds that declare one to this kind.
_LAST_USER = _latest_earlier(
    _earlier.resource_type.in_(sa.bindparam("kinds", expanding=True)),
    _earlier.snapshot.contains(_c.resource_id),
)
_LAST_OF_REPLAY = _latest_earlier(_earlier.request_id == _c.request_id)


class _Needs(msgspec.Struct):
    """The one field of a snapshot that is read here."""

    needs: dict[str, str] = {}


class Order:
    """The order among the kinds that one recipient is called for. With no link it costs no
    statement.
    """

    def __init__(self, links: Iterable[Link], heard: Collection[str]) -> None:
        links = {link for link in links if link not in _STAGED and set(link) <= set(heard)}
        self._referring = {user for user, _ in links}
        self._users: dict[str, list[str]] = {}
        for user, used in sorted(links):
            self._users.setdefault(used, []).append(user)

    def among_own(self, call: Call, left: Sequence[Call]) -> int:
        """Of the calls that its delivery has `left` pending, the latest that this delete or end of
        a resync must follow, or 0. What a call needs is among its `awaited_marks`.
        """
        users = self._users_of(call)
        if not users and call.operation != "finish":
            return 0
        for other in reversed(left):
            if other.driver != call.driver:
                continue
            if other.resource_type in users and call.resource_id in other.snapshot:
                return other.id
            if call.operation == "finish" and other.request_id == call.request_id:
                return other.id
        return 0

    def complete(self, connection: sa.Connection, token: str, own: Sequence[Call]) -> list[Call]:
        """Fill in `needs` and `blocker` for a delivery's calls to this recipient."""
        blocked = [call for call in own if call.blocker]
        free = [self._with_needs(call) for call in own if not call.blocker]
        blockers = {**self._of_deletes(connection, free), **_of_needs(connection, token, free)}
        if ends := [call.id for call in free if call.operation == "finish"]:
            blockers.update(connection.execute(_LAST_OF_REPLAY, {"ids": ends}).all())
        return blocked + [
            replace(call, blocker=blockers[call.id]) if blockers.get(call.id) else call
            for call in free
        ]

    def _users_of(self, call: Call) -> Sequence[str]:
        return self._users.get(call.resource_type, ()) if call.operation == "delete" else ()

    def _with_needs(self, call: Call) -> Call:
        if call.resource_type not in self._referring:
            return call
        named = msgspec.json.decode(call.snapshot, type=_Needs).needs
        needs = [each for each, kind in named.items() if (call.resource_type, kind) not in _STAGED]
        return replace(call, needs=needs)

    def _of_deletes(self, connection: sa.Connection, own: Sequence[Call]) -> dict[int, int]:
        by_kind = defaultdict(list)
        for call in filter(self._users_of, own):
            by_kind[call.resource_type].append(call.id)
        blockers: dict[int, int] = {}
        for kind, ids in by_kind.items():
            for some in chunks(ids):
                values = {"ids": some, "kinds": self._users[kind]}
                blockers.update(connection.execute(_LAST_USER, values).all())
        return blockers


def _of_needs(connection: sa.Connection, token: str, own: Sequence[Call]) -> Mapping[int, int]:
    owed = defaultdict(list)
    for some in chunks({each for call in own for each in call.needs}):
        values = {"ids": some, "name": own[0].driver, "token": token}
        for resource_id, call_id in connection.execute(_ABOUT, values):
            owed[resource_id].append(call_id)
    blockers = {}
    for call in own:
        if earlier := [other for each in call.needs for other in owed[each] if other < call.id]:
            blockers[call.id] = max(earlier)
    return blockers
