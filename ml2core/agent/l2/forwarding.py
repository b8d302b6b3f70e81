"""Turn l2population's tables into what a datapath forwards by."""

import ipaddress
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ml2core.api import parsers
from ml2core.api.datapath import Address, Forwarding, Port, Remote
from ml2core.rpc.feeds import Table
from ml2core.rpc.l2pop import FLOODING_ENTRY, FURTHER_RECORDS, ActiveEntry

LOG = logging.getLogger(__name__)

#: A network type, and a segmentation id.
Tunnel = tuple[str, int | None]


class TunnelTables:
    """Large tables are slow to parse, and most passes change none of them."""

    def __init__(self, own: Address) -> None:
        self._own = own
        self._networks: dict[str, _Network] = {}

    def take(self, tables: Mapping[str, Table], tunnels: Mapping[str, Tunnel]) -> None:
        """By network: its table, and the segment that this host uses."""
        kept = {i: each for i, each in self._networks.items() if each.tunnel == tunnels.get(i)}
        self._networks = {i: kept.get(i) or _Network(tunnels[i], self._own) for i in tunnels}
        for network_id, network in self._networks.items():
            network.take(tables[network_id])

    def forwarding(self, ports: Collection[Port]) -> dict[str, Forwarding]:
        """While a port moves, two hosts may claim its addresses. This host's claim wins.

        An incoming port makes no claim yet.
        """
        local: dict[str, set[object]] = {}
        for port in (each for each in ports if not each.incoming):
            local.setdefault(port.segment.network_id, set()).update({port.mac, *port.addresses})
        found = {i: each.forwarding(local.get(i, set())) for i, each in self._networks.items()}
        return {i: each for i, each in found.items() if each.flood or each.remotes}


class _Network:
    def __init__(self, tunnel: Tunnel, own: Address) -> None:
        self.tunnel, self._own = tunnel, own
        self._table: Table = {}
        self._parsed: dict[str, list[Remote]] = {}
        self._resolved: tuple[set[object], Forwarding] | None = None

    def take(self, table: Table) -> None:
        if table is self._table:
            return
        self._parsed = {
            name: self._parsed[name] if self._table.get(name) == item else self._parse(name, item)
            for name, item in table.items()
        }
        self._table, self._resolved = table, None

    def forwarding(self, local: set[object]) -> Forwarding:
        if self._resolved is None or self._resolved[0] != local:
            entries = (each for name in sorted(self._parsed) for each in self._parsed[name])
            self._resolved = local, _resolve(entries, local)
        return self._resolved[1]

    def _parse(self, name: str, item: Any) -> list[Remote]:
        entries = []
        for at, mac, ip in self._records(name, item):
            try:
                endpoint = ipaddress.ip_address(parsers.ip_address(at))
                address = ipaddress.ip_address(parsers.ip_address(ip))
                if endpoint != self._own and endpoint.version == self._own.version:
                    entries.append(Remote(parsers.text()(mac).lower(), address, endpoint))
            except ValueError as error:
                LOG.warning("Ignoring a forwarding entry: %s", error)
        return entries

    def _records(self, name: str, item: Any) -> Iterator[tuple[str, str, str]]:
        """Each is an endpoint, a MAC address and an IP address."""
        if name == FURTHER_RECORDS:
            if item.get("segment_id", self.tunnel[1]) == self.tunnel[1]:
                yield from (
                    (at, *pair) for at, its in item.get("ports", {}).items() for pair in its
                )
            return
        entry = ActiveEntry(*item)
        if (entry.network_type, entry.segmentation_id) == self.tunnel:
            yield entry.endpoint, *FLOODING_ENTRY
            yield from ((entry.endpoint, entry.mac_address, ip) for ip in entry.ip_addresses)


def _resolve(entries: Iterable[Remote], local: Collection[object]) -> Forwarding:
    flood = set()
    homes: dict[str, Address] = {}
    remotes: dict[Address, Remote] = {}
    for entry in entries:
        if entry.mac == FLOODING_ENTRY.mac_address:
            flood.add(entry.endpoint)
        elif (
            entry.mac not in local
            and entry.address not in local
            and homes.setdefault(entry.mac, entry.endpoint) == entry.endpoint
        ):
            remotes.setdefault(entry.address, entry)
    return Forwarding(frozenset(flood), frozenset(remotes.values()))
