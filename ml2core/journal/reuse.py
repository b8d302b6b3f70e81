"""A call that takes an address or a segment waits for the earlier call that gave it up.

It is for deferred drivers. For the others, what is freed stays held until they have received the
change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import BindingLevel, Change
from ml2core.db.tables import journal

from .calls import Call

_KINDS = ("network", "subnet", "port", "router", "floatingip")
_SEGMENT = ("network_type", "physical_network", "segmentation_id")

_c = journal.c
_MAY_FREE = sa.select(_c.id, _c.snapshot).where(
    _c.id < sa.bindparam("last"),
    _c.driver == sa.bindparam("name"),
    _c.lease.is_distinct_from(sa.bindparam("token")),
    _c.operation.in_(("update", "delete")),
    _c.resource_type.in_(_KINDS),
)


def _owned(change: Change, state: Mapping[str, Any], levels: list[BindingLevel]) -> Iterator[str]:
    """What no other resource may have at the same time."""
    match change.kind:
        case "network":
            for segment in state.get("segments") or [state]:
                if segment.get("provider:physical_network") or segment.get(
                    "provider:segmentation_id"
                ):
                    yield str([segment[f"provider:{key}"] for key in _SEGMENT])
        case "subnet":
            # Any two of a network might overlap.
            yield f"{state['network_id']} prefix"
        case "port":
            addresses = [state["mac_address"], *(ip["ip_address"] for ip in state["fixed_ips"])]
            yield from (f"{state['network_id']} {each}" for each in addresses)
            static = {segment["id"] for segment in change.segments}
            for bound in (dict(level["bound_segment"]) for level in levels):
                if bound["id"] not in static:
                    yield str([bound[key] for key in _SEGMENT])
        case "router":
            gateway = state["external_gateway_info"] or {}
            for ip in gateway.get("external_fixed_ips", ()):
                yield f"{gateway['network_id']} {ip['ip_address']}"
        case "floatingip":
            yield f"{state['floating_network_id']} {state['floating_ip_address']}"


def _taken_and_freed(change: Change) -> tuple[set[str], set[str]]:
    if change.operation not in ("create", "update", "delete"):
        return set(), set()
    now = set(_owned(change, change.current, change.levels))
    if change.operation == "delete":
        return set(), now
    before = set(_owned(change, change.original, change.original_levels) if change.original else ())
    return now - before, before - now


def complete(connection: sa.Connection, token: str, own: Sequence[Call]) -> list[Call]:
    """Fill in `takes`, `frees` and `blocker` for a delivery's calls to one driver."""
    calls = []
    for call in own:
        if call.resource_type in _KINDS:
            takes, frees = _taken_and_freed(call.change())
            call = replace(call, takes=takes, frees=frees)
        calls.append(call)
    takers = [call for call in calls if call.takes and not call.blocker]
    if not takers:
        return calls
    freed_by: dict[str, list[int]] = {}
    values = {"last": max(call.id for call in takers), "name": own[0].driver, "token": token}
    for call_id, snapshot in connection.execute(_MAY_FREE, values):
        for each in _taken_and_freed(msgspec.json.decode(snapshot, type=Change))[1]:
            freed_by.setdefault(each, []).append(call_id)
    blockers = {
        call.id: max(earlier)
        for call in takers
        if (earlier := [i for each in call.takes for i in freed_by.get(each, ()) if i < call.id])
    }
    return [replace(c, blocker=blockers[c.id]) if c.id in blockers else c for c in calls]
