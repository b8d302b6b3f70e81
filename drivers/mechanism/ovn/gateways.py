"""Choose the chassis that carry a router's gateway, or serve a network's external ports.

The choice is kept in OVN, as a chassis group: OVN uses the live member of the highest priority.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from .chassis import Chassis
from .ovsdb import Record, Session, select
from .resources import Resources
from .rows import CHASSIS, CHASSIS_GROUP, ROUTER, ROUTER_PORT, Key, Row, name_of
from .translation.switches import physical_network

_GROUP_SIZE = 5
_COLUMN, _OLDER_COLUMN = "ha_chassis_group", "gateway_chassis"

#: Priorities by chassis name.
Members = dict[str, int]


def groups_in(found: dict[str, list[Record]]) -> dict[str, Members]:
    rows = {row["_uuid"]: row for row in found[CHASSIS]}
    return {
        group["name"][0]: {
            rows[each]["chassis_name"][0]: rows[each]["priority"][0] for each in group["ha_chassis"]
        }
        for group in found[CHASSIS_GROUP]
    }


def read_groups(session: Session) -> dict[str, Members]:
    groups, members = session.read(
        [
            select(CHASSIS_GROUP, ["name", "ha_chassis"]),
            select(CHASSIS, ["chassis_name", "priority"]),
        ]
    )
    return groups_in({CHASSIS_GROUP: groups, CHASSIS: members})


def read_older_choices(session: Session, found: dict[str, list[Record]]) -> dict[str, Members]:
    """By router port. Older releases of Neutron list the chassis in the port itself."""
    if not (ports := [row for row in found[ROUTER_PORT] if row[_OLDER_COLUMN]]):
        return {}
    [rows] = session.read([select("Gateway_Chassis", ["chassis_name", "priority"])])
    members = {row["_uuid"]: (row["chassis_name"][0], row["priority"][0]) for row in rows}
    return {
        port["name"][0]: dict(members[each] for each in port[_OLDER_COLUMN] if each in members)
        for port in ports
    }


def ranked(members: Members) -> list[str]:
    return sorted(members, key=lambda name: (-members[name], name))


class Scheduler:
    """Both callables are asked only when needed. `chassis` gives None if it cannot know."""

    def __init__(
        self,
        chassis: Callable[[], Sequence[Chassis] | None],
        every_group: Callable[[], dict[str, Members]],
    ) -> None:
        self._chassis, self._every_group = chassis, every_group
        #: How many groups have a chassis at a rank.
        self._load: Counter[tuple[str, int]] | None = None

    def add_groups(
        self,
        wanted: dict[Key, Row],
        found: dict[str, list[Record]],
        resources: Resources,
        older: dict[str, Members],
    ) -> None:
        """An `older` choice becomes a group with the same order."""
        groups = groups_in(found)
        # Neutron pins a whole router whose external network is a tunnel. OVN allows no group then.
        pinned = {r["name"][0] for r in found[ROUTER] if "chassis" in r["options"]}
        for row in list(wanted.values()):
            if not (key := row.references.get(_COLUMN)) or key in wanted:
                continue
            if row.key[1] in older:
                groups[key[1]], row.columns[_OLDER_COLUMN] = older[row.key[1]], []
            if key[1] in pinned:
                del row.references[_COLUMN]
                members = groups.get(key[1])
            else:
                switch = row.columns["external_ids"]["neutron:network_name"]
                physical = physical_network(resources.networks[switch.removeprefix("neutron-")])
                members = self._choose(groups.get(key[1], {}), physical, row.key[0] == ROUTER_PORT)
            if members is not None:
                owner = "neutron:router_id" if row.key[0] == ROUTER_PORT else "neutron:network_id"
                wanted.update(_rows(key[1], members, {owner: key[1].removeprefix("neutron-")}))
        for name in groups.keys() & map(name_of, resources.networks):
            if (CHASSIS_GROUP, name) not in wanted:
                wanted.update(_rows(name, groups[name], {}))

    def _choose(self, members: Members, physical: str | None, is_gateway: bool) -> Members:
        """Members keep their order, and newcomers go last, so no traffic moves without need."""
        reaching = [c for c in self._chassis() or () if not physical or physical in c.networks]
        preferred = [c.name for c in reaching if c.serves_external_ports and not is_gateway]
        fit = preferred or [c.name for c in reaching if c.is_gateway]
        if not fit:
            # One that is absent may be restarting. One that is there has been told to stop.
            unfit = {c.name for c in self._chassis() or ()}
            return {name: rank for name, rank in members.items() if name not in unfit}
        order = [name for name in ranked(members) if name in fit]
        kept = len(order)
        while len(order) < min(_GROUP_SIZE, len(fit)):
            order.append(self._least_loaded(set(fit) - set(order), len(order)))
        lowest = members[order[kept - 1]] if kept else len(order) + 1
        if lowest <= len(order) - kept:
            return {name: len(order) - rank for rank, name in enumerate(order)}
        added = {name: lowest - 1 - rank for rank, name in enumerate(order[kept:])}
        return {name: members[name] for name in order[:kept]} | added

    def _least_loaded(self, candidates: set[str], rank: int) -> str:
        if self._load is None:
            orders = map(ranked, self._every_group().values())
            self._load = Counter((name, at) for order in orders for at, name in enumerate(order))
        load = self._load
        chosen = min(candidates, key=lambda name: (load[name, rank], name))
        load[chosen, rank] += 1
        return chosen


def _rows(name: str, members: Members, tags: dict[str, str]) -> dict[Key, Row]:
    group = Row((CHASSIS_GROUP, name), {"name": name, "external_ids": tags})
    rows = [
        Row((CHASSIS, name, each), {"chassis_name": each, "priority": priority})
        for each, priority in members.items()
    ]
    for row in rows:
        row.holders.append((group.key, "ha_chassis"))
    return {row.key: row for row in (group, *rows)}
