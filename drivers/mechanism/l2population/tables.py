"""Tables in the form of Neutron's messages."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ml2core.api import ActivePort, Network, Segment
from ml2core.rpc.l2pop import FLOODING_ENTRY, FdbEntries, PortInfo

from .endpoints import Endpoints

_NO_TUNNELS = ("local", "flat", "vlan")
# Some 200 kB.
_ENTRIES_PER_CAST = 4000


def by_endpoint(ports: Iterable[ActivePort], endpoints: Endpoints) -> dict[str, list[PortInfo]]:
    entries: dict[str, list[PortInfo]] = {}
    for port in ports:
        if address := endpoints.of_port(port):
            behind = entries.setdefault(address, [FLOODING_ENTRY])
            behind += [PortInfo(port.mac_address, ip) for ip in port.ip_addresses]
    return entries


def without(
    entries: dict[str, list[PortInfo]], others: dict[str, list[PortInfo]]
) -> dict[str, list[PortInfo]]:
    rest = {at: sorted({*behind} - {*others.get(at, ())}) for at, behind in entries.items()}
    return {at: behind for at, behind in rest.items() if behind}


def segment_for(
    host: str | None, network: Network, ports: Sequence[ActivePort], endpoints: Endpoints
) -> Segment:
    """A table names one segment: the asker's, else one in use, else the first for tunnels."""
    for port in itertools.chain((port for port in ports if port.host == host), ports):
        if endpoints.of_port(port):
            return port.bottom_segment
    return first_tunnel(network)


def first_tunnel(network: Network) -> Segment:
    segments = [
        Segment(
            network_type=shown["provider:network_type"],
            segmentation_id=shown.get("provider:segmentation_id"),
        )
        for shown in network.get("segments") or [network]
    ]
    return next((s for s in segments if s["network_type"] not in _NO_TUNNELS), segments[0])


def table(network_id: str, segment: Segment, ports: dict[str, list[PortInfo]]) -> FdbEntries:
    header = {"segment_id": segment["segmentation_id"], "network_type": segment["network_type"]}
    return {network_id: {**header, "ports": ports}}


def in_parts(tables: FdbEntries) -> Iterator[FdbEntries]:
    """Tables that add up to these, and that each fit a message."""
    for network_id, whole in tables.items():
        entries = [(at, entry) for at, behind in whole["ports"].items() for entry in behind]
        for start in range(0, len(entries), _ENTRIES_PER_CAST):
            ports = defaultdict(list)
            for at, entry in entries[start : start + _ENTRIES_PER_CAST]:
                ports[at].append(entry)
            yield {network_id: {**whole, "ports": dict(ports)}}
