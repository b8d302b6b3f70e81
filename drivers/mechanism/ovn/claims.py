"""Keep an address or a VLAN from a new owner while OVN still has it for the old one.

The journal orders the calls so. But rows follow the resources as they are now, and those may be
ahead of the call: then the old owner's row has to go in the same transaction.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from .ovsdb import Operation, Session, select, tagged
from .present import Present
from .rows import BALANCER, NAT, ROUTER_PORT, SWITCH_PORT, Key, Row, name_of

#: A switch's name and an address on it; or no name, and a physical network with a tag.
Claim = tuple[str, str]

_ADDRESSES = {
    SWITCH_PORT: "addresses",
    ROUTER_PORT: "networks",
    NAT: "external_ip",
    BALANCER: "vips",
}


def _addresses(table: str, value: str | Iterable[str]) -> list[str]:
    entries = [value] if isinstance(value, str) else value
    if table == SWITCH_PORT:
        # A MAC alone is one of an address pair, which several ports may have.
        return " ".join([each for each in entries if " " in each]).split()
    return [e.rpartition(":")[0] if table == BALANCER else e.partition("/")[0] for e in entries]


def _segment(row: Mapping[str, Any]) -> Claim:
    return "", f"{row['options'].get('network_name')} {row['tag_request']}"


def _claims(table: str, row: Mapping[str, Any]) -> list[Claim]:
    if table not in _ADDRESSES:
        return []
    if row.get("type") in ("localnet", ["localnet"]):
        return [_segment(row)]
    tags = row["external_ids"]
    outside = tags.get("neutron:fip_network_id")
    switch = name_of(outside) if outside else tags.get("neutron:network_name")
    return [(switch, each) for each in _addresses(table, row[_ADDRESSES[table]]) if switch]


def gained(wanted: dict[Key, Row], present: Present) -> dict[Claim, str]:
    """What the wanted rows have and the present ones lack, each with its row's table."""
    old = {claim for table, row in present.records() for claim in _claims(table, row)}
    new = ((key[0], _claims(key[0], row.columns)) for key, row in wanted.items())
    return {claim: table for table, claims in new for claim in claims if claim not in old}


def is_any_taken(session: Session, claims: Mapping[Claim, str]) -> bool:
    asked: list[tuple[str, Operation]] = []
    for switch in {switch for switch, _ in claims}:
        if not switch:
            localnets = ["type", "==", "localnet"]
            asked.append(("", select(SWITCH_PORT, ["options", "tag_request"], localnets)))
            continue
        on_it = tagged("neutron:network_name", switch)
        floating = tagged("neutron:fip_network_id", switch.removeprefix("neutron-"))
        for table, column in _ADDRESSES.items():
            where = floating if table in (NAT, BALANCER) else on_it
            asked.append((switch, select(table, [column], where)))
    for (switch, query), rows in zip(asked, session.read([q for _, q in asked]), strict=True):
        table, new = query["table"], {each for place, each in claims if place == switch}
        if switch:
            found = _addresses(table, [each for row in rows for each in row[_ADDRESSES[table]]])
        else:
            found = [_segment(row)[1] for row in rows]
        if not new.isdisjoint(found):
            return True
    return False
