"""How many resources of each kind a project may have.

The table `quota_room` says how many more are sure to fit. Each new resource takes from that, as the
last step of its write, and a delete does not add to it. Only when it runs out are the resources
counted, so nothing is refused by a tally that has drifted.
"""

import functools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import Conflict, chunks
from ml2core.config.authentication import authenticates
from ml2core.config.options import DEFAULT_QUOTAS
from ml2core.db.statements import fetch, fetch_sql, send
from ml2core.db.tables import quota_room, quotas

from .catalogue import Catalogue

UNLIMITED = -1
_ENDLESS_ROOM = 2**62

#: A project and a kind.
Account = tuple[str, str]
#: By project, the limits that have been set for it.
OwnLimits = dict[str, dict[str, int]]

_PROJECTS = sa.bindparam("projects", expanding=True, type_=sa.String)
_LIMITS = sa.select(quotas).where(quotas.c.project_id.in_(_PROJECTS))
_ROOM = sa.select(quota_room).where(quota_room.c.project_id.in_(_PROJECTS))
_SET_ROOM = quota_room.update().where(
    quota_room.c.project_id == sa.bindparam("project"),
    quota_room.c.resource == sa.bindparam("kind"),
)


class Quotas:
    def __init__(self, conf: cfg.ConfigOpts, kinds: Catalogue) -> None:
        self._conf, self._kinds = conf, kinds

    @functools.cached_property
    def defaults(self) -> dict[str, int]:
        """Each quota's limit for a project that has none of its own."""
        further = [name for kind in self._kinds.values() for name in kind.resource.quotas]
        return {name: self._default(name) for name in (*self._counts, *further)}

    @functools.cached_property
    def _counts(self) -> dict[str, sa.Select[Any]]:
        """For each kind that is counted: its usage, by project."""
        owners = {
            name: kind.table.c.project_id
            for name, kind in self._kinds.items()
            if "project_id" in kind.table.c
        }
        return {
            name: sa.select(owner, sa.func.count()).where(owner.in_(_PROJECTS)).group_by(owner)
            for name, owner in owners.items()
        }

    def _default(self, name: str) -> int:
        options = self._conf.quotas
        if f"quota_{name}" in options and options[f"quota_{name}"] is not None:
            return int(options[f"quota_{name}"])
        if name not in DEFAULT_QUOTAS:
            return int(options.default_quota)
        return DEFAULT_QUOTAS[name] if authenticates(self._conf) else UNLIMITED

    def limits(
        self, connection: sa.Connection, name: str, projects: Collection[str], known: OwnLimits
    ) -> dict[str, int]:
        """`known` gains what is read, so that a write reads a project's limits once."""
        if unread := [project for project in projects if project not in known]:
            known.update((project, {}) for project in unread)
            for project, resource, maximum in fetch(connection, _LIMITS, {"projects": unread}):
                known[project][resource] = maximum
        return {project: known[project].get(name, self.defaults[name]) for project in projects}

    def usage(self, connection: sa.Connection, name: str, project_id: str) -> int:
        return self._usage(connection, name, [project_id])[project_id]

    def _usage(self, connection: sa.Connection, name: str, projects: list[str]) -> Counter[str]:
        if name not in self._counts or not projects:
            return Counter()
        return Counter(dict(fetch(connection, self._counts[name], {"projects": projects})))

    def refuse_too_many(
        self, connection: sa.Connection, name: str, owners: Sequence[str], known: OwnLimits
    ) -> None:
        """Refuse at once a bulk request that could never fit. `settle` decides all other cases."""
        if len(owners) > 1 and name in self._counts:
            wanted = Counter(filter(None, owners))
            for owner, limit in self.limits(connection, name, wanted, known).items():
                if 0 <= limit < wanted[owner]:
                    raise _over_quota(name, self.usage(connection, name, owner), limit)

    def settle(
        self, connection: sa.Connection, added: Mapping[Account, int], charged: Collection[Account]
    ) -> None:
        """Take room for what a write has added. Only for what is `charged` can it be refused."""
        # What belongs to no project counts against none.
        wanted = {key: count for key, count in added.items() if key[0] and key[1] in self._counts}
        in_doubt: dict[str, list[str]] = {}
        for project, name, room, default_limit in _take_room(connection, wanted):
            is_sure = room >= 0 and default_limit == self.defaults.get(name)
            if not is_sure and (project, name) in charged and (project, name) in wanted:
                in_doubt.setdefault(name, []).append(project)
        known: OwnLimits = {}
        for name, projects in in_doubt.items():
            limits = self.limits(connection, name, projects, known)
            used = self._usage(connection, name, [each for each in projects if limits[each] >= 0])
            rows = []
            for project, limit in limits.items():
                if 0 <= limit < used[project]:
                    raise _over_quota(name, used[project] - wanted[project, name], limit)
                room = limit - used[project] if limit >= 0 else _ENDLESS_ROOM
                row = {"room": room, "default_limit": self.defaults[name]}
                rows.append(row | {"project": project, "kind": name})
            send(connection, _SET_ROOM, rows)


def forget_room(connection: sa.Connection, project_id: str, names: Collection[str]) -> None:
    """Before a change of these limits. The project's creates wait for it, and then count."""
    _take_room(connection, {(project_id, name): 0 for name in names})
    rows = [{"project": project_id, "kind": name, "room": -1} for name in names]
    send(connection, _SET_ROOM, rows)


def _take_room(connection: sa.Connection, wanted: Mapping[Account, int]) -> list[Any]:
    """Returns the rows, which are now locked: in one order, and after every other lock."""
    dialect, rows = connection.dialect, list[Any]()
    row = "(?, ?, ?, -2)" if dialect.name == "sqlite" else "(%s, %s, %s, -2)"
    add = "CONFLICT (project_id, resource) DO UPDATE SET room = quota_room.room + excluded.room"
    if dialect.name == "mysql":
        add = "DUPLICATE KEY UPDATE room = room + VALUES(room)"
    for some in chunks(sorted(wanted)):
        # A new row has no room, and a default limit that no server has.
        text = f"INSERT INTO quota_room VALUES {', '.join([row] * len(some))} ON {add}"
        values = tuple(value for account in some for value in (*account, -wanted[account]))
        if dialect.insert_returning:
            rows += fetch_sql(connection, f"{text} RETURNING *", values)
        else:
            fetch_sql(connection, text, values)
            rows += fetch(connection, _ROOM, {"projects": sorted({each[0] for each in some})})
    return rows


def _over_quota(kind: str, used: int, limit: int) -> Conflict:
    return Conflict(
        f"Quota exceeded for resources: ['{kind}']. The project has {used} and may have {limit}; "
        "delete some, or have the quota raised.",
        error_type="OverQuota",
    )
