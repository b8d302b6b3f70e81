"""Compare the pools of addresses and segments with what ports and networks hold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import ApiError, Segment
from ml2core.db import pools, tables
from ml2core.db.transaction import Transaction
from ml2core.plugin import addresses
from ml2core.server import Server

from .documents import Fault

_Numbers = dict[str, set[int]]


def take_addresses(tx: Transaction) -> None:
    """Fill empty pools with the addresses that ports have."""
    wanted, _ = _addresses(tx.connection)
    tx.load_pools(wanted)
    for name, numbers in wanted.items():
        pool = tx.pool(name)
        for number in sorted(numbers):
            pool.take(number)


def take_segments(
    server: Server, tx: Transaction, segments: Iterable[tuple[Segment, str]]
) -> Iterator[tuple[Segment, str]]:
    """Reserve each for its project. Yields those that the type driver refuses, with the reason."""
    for segment, project_id in segments:
        network_type = segment["network_type"]
        if (driver := server.drivers.types.by_type.get(network_type)) is None:
            yield segment, f"[ml2] type_drivers lacks {network_type}"
            continue
        try:
            driver.reserve_provider_segment(tx.session, segment.copy(), {"project_id": project_id})
        except ApiError as error:
            yield segment, str(error)


def stored_segments(connection: sa.Connection) -> list[tuple[Segment, str]]:
    segments, networks = tables.segments.c, tables.networks.c
    query = sa.select(
        *segments["network_id", "network_type", "physical_network", "segmentation_id"],
        networks.project_id,
    ).where(networks.id == segments.network_id)
    found: list[Any] = [dict(row) for row in connection.execute(query).mappings()]
    for each in found:
        each["physical_network"] = each["physical_network"] or None
    return [(each, each.pop("project_id")) for each in found]


def faults(connection: sa.Connection, scratch: Server) -> Iterator[Fault]:
    """Only a type driver knows its pools, so it reserves every segment again, on `scratch`."""
    held = [
        msgspec.json.decode(each) for each in connection.scalars(sa.select(tables.holds.c.freed))
    ]
    wanted, allowed = _addresses(connection)
    for each in held:
        if "pool" in each:
            wanted[each["pool"]].update(each["numbers"])
    scratch.drivers.types.initialize(scratch.core)
    types = scratch.drivers.types.by_type
    segments = stored_segments(connection)
    segments += [(each["segment"], "") for each in held if "segment" in each]
    with scratch.database.transaction() as tx:
        known = (each for each in segments if each[0]["network_type"] in types)
        for segment, reason in take_segments(scratch, tx, known):
            yield Fault("network", segment["network_id"], f"its segment clashes: {reason}")
    reserved = {row.name: row.taken for row in scratch.engine.select(sa.select(tables.pools))}
    for name in (each for each in reserved if not each.startswith(pools.PAGES)):
        ranges = pools.whole(name, reserved).ranges
        wanted[name] = {n for low, high in ranges for n in range(low, high + 1)}
    stored = {row.name: row.taken for row in connection.execute(sa.select(tables.pools))}
    ours = ("addresses/", *(f"drivers/{each}/" for each in types))
    for name in sorted({*wanted, *(each for each in stored if f"{each}/".startswith(ours))}):
        for problem in _compare(name, stored, wanted[name], allowed[name]):
            yield Fault("pool", name, problem)


def _addresses(connection: sa.Connection) -> tuple[_Numbers, _Numbers]:
    """By pool: the numbers that must be taken, and those that may be."""
    wanted: _Numbers = defaultdict(set)
    allowed: _Numbers = defaultdict(set)
    for name, number, is_required in addresses.taken_by_ports(connection):
        (wanted if is_required else allowed)[name].add(number)
    return wanted, allowed


def _compare(
    name: str, rows: Mapping[str, str], wanted: set[int], allowed: set[int]
) -> Iterator[str]:
    try:
        pool = pools.whole(name, rows)
    except (msgspec.DecodeError, ValueError) as error:
        yield f"it is malformed: {error}"
        return
    if free := [number for number in sorted(wanted) if not pool.give_back(number)]:
        yield f"it marks as free what is in use: {_some(free)}"
    for number in allowed:
        pool.give_back(number)
    if pool.ranges:
        spans = [low if low == high else f"{low} to {high}" for low, high in pool.ranges]
        yield f"it marks as taken what nothing uses: {_some(spans)}"


def _some(items: Sequence[object]) -> str:
    more = f" and {len(items) - 5} more" if len(items) > 5 else ""
    return ", ".join(map(str, items[:5])) + more
