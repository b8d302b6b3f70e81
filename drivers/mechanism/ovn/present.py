"""Read the northbound rows of a scope's resources."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from . import rows as tables
from .ovsdb import Operation, Record, Session, by_uuid, select, tagged
from .resources import Scope
from .rows import TABLES, Key, Row, name_of, uuid_of

#: These grow with the cloud, so only a reading of everything has them.
_LONG_LISTS = {
    tables.SWITCH: ("ports", "qos_rules", "dns_records"),
    tables.PORT_GROUP: ("ports",),
}


@dataclass
class Present:
    #: The rows that are wanted, by their keys.
    matched: dict[Key, Record]
    #: Our other rows, each with its table.
    surplus: list[tuple[str, Record]]
    #: Whether two rows claim to be the same.
    has_twins: bool

    def records(self) -> list[tuple[str, Record]]:
        """All our rows, each with its table."""
        return [*((key[0], record) for key, record in self.matched.items()), *self.surplus]


def columns_of(table: str, *, in_full: bool = False) -> list[str]:
    left_out = () if in_full else _LONG_LISTS.get(table, ())
    lists = [each for each in TABLES[table].lists if each not in left_out]
    return ["external_ids", *TABLES[table].columns, *lists]


def read_everything(session: Session) -> dict[str, list[Record]]:
    found = session.read([select(table, columns_of(table, in_full=True)) for table in TABLES])
    return dict(zip(TABLES, found, strict=True))


def read(session: Session, scope: Scope, wanted: Collection[Key]) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {table: [] for table in TABLES}
    ports = scope.ids["port"] | {key[1] for key in wanted if key[0] == tables.SWITCH_PORT}
    _add(found, session, [select(t, columns_of(t), where) for t, where in _wheres(scope, ports)])
    # The server finds a UUID at once, but scans the table for a name. Neutron's rows need that.
    unfound = ports - scope.new - {row["name"][0] for row in found[tables.SWITCH_PORT]}
    columns = columns_of(tables.SWITCH_PORT)
    _add(found, session, [select(tables.SWITCH_PORT, columns, ["name", "==", p]) for p in unfound])
    # A network's rows include the copies that its other ports have.
    own = {None, *scope.ids["port"]}
    found[tables.DHCP] = [r for r in found[tables.DHCP] if r["external_ids"].get("port_id") in own]
    listed = [
        select(table, columns_of(table), by_uuid(row_id))
        for holder in (tables.PORT_GROUP, tables.ROUTER, tables.CHASSIS_GROUP)
        for column, table in TABLES[holder].lists.items()
        for row in found[holder]
        for row_id in row.get(column, ())
    ]
    _add(found, session, listed)
    return {table: [*{r["_uuid"]: r for r in rows}.values()] for table, rows in found.items()}


def _add(found: dict[str, list[Record]], session: Session, selects: list[Operation]) -> None:
    for query, rows in zip(selects, session.read(selects), strict=True):
        found[query["table"]] += rows


def _wheres(scope: Scope, ports: Collection[str]) -> Iterator[tuple[str, list[object]]]:
    def named(table: str, name: str) -> tuple[str, list[object]]:
        return table, ["name", "==", name]

    ids = scope.ids
    yield named(tables.PORT_GROUP, tables.DROP_GROUP)
    for each in ids["network"]:
        yield named(tables.SWITCH, name_of(each))
        yield named(tables.CHASSIS_GROUP, name_of(each))
        yield tables.DHCP, tagged("neutron:network_id", each)
    for each in ports:
        yield tables.SWITCH_PORT, by_uuid(uuid_of((tables.SWITCH_PORT, each)))
        yield from ((table, tagged("neutron:port_id", each)) for table in (tables.QOS, tables.DNS))
    for each in ids["security_group"]:
        yield named(tables.PORT_GROUP, tables.group_name(each))
    for each in ids["address_group"]:
        yield from (named(tables.ADDRESS_SET, tables.address_set_name(each, v)) for v in (4, 6))
    for each in ids["router"]:
        yield from (named(table, name_of(each)) for table in (tables.ROUTER, tables.CHASSIS_GROUP))
        yield tables.QOS, tagged("neutron:router_id", each)
    for each in ids["floatingip"]:
        yield from ((t, tagged("neutron:fip_id", each)) for t in (tables.QOS, tables.BALANCER))


def match(found: dict[str, list[Record]], wanted: dict[Key, Row]) -> Present:
    """Know each row as Neutron does, or else by the UUID that we would have given it."""
    holders = {
        row_id: row["name"][0]
        for table in (tables.PORT_GROUP, tables.ROUTER, tables.CHASSIS_GROUP)
        for row in found[table]
        for column in TABLES[table].lists.keys() & row.keys()
        for row_id in row[column]
    }
    present, others = Present({}, [], has_twins=False), []
    for table, rows in found.items():
        identify, is_ours = TABLES[table].identify, TABLES[table].is_ours
        # Of twins, the one with more ports is in use. One without our marks is someone else's.
        for row in sorted(rows, key=lambda r: (-len(r.get("ports", ())), r["_uuid"])):
            key = (table, *identify(row, holders.get(row["_uuid"], "")))
            if key not in wanted:
                others.append((table, row))
            elif (first := present.matched.setdefault(key, row)) is row:
                continue
            elif not is_ours(row):
                others.append((table, row))
            elif not is_ours(first):
                present.matched[key] = row
                others.append((table, first))
            else:
                present.has_twins = True
                present.surplus.append((table, row))
    missing = {uuid_of(key): key for key in wanted.keys() - present.matched.keys() if others}
    gateways = {
        (holders.get(row["_uuid"]), network.partition("/")[0])
        for row in found[tables.ROUTER_PORT]
        if TABLES[tables.ROUTER_PORT].is_ours(row)
        for network in row["networks"]
    }
    # A chassis group that someone else's port uses cannot be deleted.
    borrowed = {
        group
        for table, row in others
        if not TABLES[table].is_ours(row)
        for group in row.get("ha_chassis_group", ())
    }
    for table, row in others:
        is_snat = row.get("type") == ["snat"] and not row["external_ids"]
        if (renamed := missing.get(row["_uuid"])) and renamed[0] == table:
            present.matched[renamed] = row
        elif row["_uuid"] in borrowed:
            continue
        elif TABLES[table].is_ours(row) or (
            is_snat and (holders.get(row["_uuid"]), *row["external_ip"]) in gateways
        ):
            present.surplus.append((table, row))
    return present
