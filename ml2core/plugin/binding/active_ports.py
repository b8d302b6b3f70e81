"""Read ACTIVE ports by the thousand, decoding only what forwarding needs."""

import functools
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from ml2core.api import ActivePort, ResourceDict, Segment, chunks, constants
from ml2core.db.tables import ports

from .model import HOST, LEVELS, Binding

_IDS = sa.bindparam("ids", expanding=True, type_=sa.String)
_ACTIVE = sa.select(ports.c.document).where(ports.c.status == constants.PORT_STATUS_ACTIVE)
_EVERYWHERE = _ACTIVE.where(ports.c.network_id.in_(_IDS))
# A host has fewer ports than a network may. The "" keeps SQLite off the network's index.
_ON_HOST = _ACTIVE.where(ports.c.host == sa.bindparam("host"), (ports.c.network_id + "").in_(_IDS))
_NAMED = sa.select(ports.c.document).where(ports.c.id.in_(_IDS))


class _FixedIp(msgspec.Struct):
    ip_address: str


class _Document(msgspec.Struct, rename={"host": HOST, "levels": LEVELS}):
    id: str
    network_id: str
    status: str
    host: str
    levels: msgspec.Raw
    mac_address: str
    fixed_ips: list[_FixedIp]
    revision_number: int
    updated_at: str


def find(
    connection: sa.Connection,
    network_ids: Iterable[str],
    host: str | None,
    port_ids: Iterable[str] | None = None,
) -> list[ActivePort]:
    @functools.cache
    def bottom_segment(text: bytes) -> Segment | None:
        """Most ports are bound alike."""
        levels = msgspec.json.decode(text)
        return levels[-1]["bound_segment"] if levels else None

    networks, decode = set(network_ids), msgspec.json.Decoder(_Document).decode
    query = _NAMED if port_ids is not None else _EVERYWHERE if host is None else _ON_HOST
    return [
        ActivePort(
            port.id,
            port.network_id,
            port.host,
            segment,
            port.mac_address,
            tuple([fixed.ip_address for fixed in port.fixed_ips]),
            port.revision_number,
            port.updated_at,
        )
        for ids in chunks(networks if port_ids is None else set(port_ids))
        for rows in connection.scalars(query, {"ids": ids, "host": host}).partitions(200)
        for port in map(decode, rows)
        if port.status == constants.PORT_STATUS_ACTIVE and port.network_id in networks
        if host in (None, port.host) and (segment := bottom_segment(bytes(port.levels)))
    ]


def from_view(port: ResourceDict, binding: Binding) -> ActivePort:
    return ActivePort(
        port["id"],
        port["network_id"],
        binding.host,
        binding.segments[-1],
        port["mac_address"],
        tuple(fixed["ip_address"] for fixed in port["fixed_ips"]),
        port["revision_number"],
        port["updated_at"],
    )
