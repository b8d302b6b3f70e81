"""Follow l2population's table for the networks that this host tunnels."""

import ipaddress
import logging
import threading
from collections.abc import Callable, Collection, Mapping

from ml2core.api import Bus, RequestContext, parsers
from ml2core.api.datapath import Address, Forwarding, Port, Remote
from ml2core.rpc.l2pop import (
    FLOODING_ENTRY,
    FdbEntries,
    FdbTable,
    L2populationRpcCallBackMixin,
    L2populationRpcQueryMixin,
    PortInfo,
)

LOG = logging.getLogger(__name__)


class TunnelTable(L2populationRpcCallBackMixin, L2populationRpcQueryMixin):
    def __init__(self, bus: Bus, host: str, changed: Callable[[], None]) -> None:
        self.bus = bus
        self.host = host
        self._changed = changed
        self._lock = threading.Lock()
        self._table = FdbTable()
        # The segmentation id of each network that is followed.
        self._followed: dict[str, int | None] = {}
        # Large tables are slow to parse, and most passes change none of them.
        self._parsed: dict[str, list[Remote]] = {}

    def follow(self, networks: Mapping[str, int | None], resync: bool) -> None:
        """Query the networks that are new, or all of them."""
        # Messages carry no revision, so those that arrive meanwhile must wait for the answer.
        with self._lock:
            due = [n for n in networks if resync or self._followed.get(n, -1) != networks[n]]
            answer = self.get_fdb_entries(None, due, host=self.host) if due else {}
            replaced = [*due, *(self._followed.keys() - networks.keys())]
            self._followed = dict(networks)
            self._table.replace(replaced, self._relevant(answer))
            for network_id in replaced:
                self._parsed.pop(network_id, None)

    def fdb_add(self, context: RequestContext, fdb_entries: FdbEntries) -> None:
        self._receive(self._table.add, fdb_entries)

    def fdb_remove(self, context: RequestContext, fdb_entries: FdbEntries) -> None:
        self._receive(self._table.remove, fdb_entries)

    def fdb_update(self, context: RequestContext, fdb_entries: FdbEntries) -> None:
        self._receive(
            lambda changes: self._table.update({"chg_ip": changes}), fdb_entries.get("chg_ip", {})
        )

    def _receive(self, change: Callable[[FdbEntries], None], fdb_entries: FdbEntries) -> None:
        with self._lock:
            if relevant := self._relevant(fdb_entries):
                change(relevant)
                for network_id in relevant:
                    self._parsed.pop(network_id, None)
                self._changed()

    def _relevant(self, fdb_entries: FdbEntries) -> FdbEntries:
        return {
            network_id: table
            for network_id, table in fdb_entries.items()
            if network_id in self._followed
            and table.get("segment_id", self._followed[network_id]) == self._followed[network_id]
        }

    def forwarding(self, ports: Collection[Port], own: Address) -> dict[str, Forwarding]:
        """While a port moves, two hosts may claim its addresses. This host's claim wins.

        An incoming port makes no claim yet.
        """
        local: dict[str, set[object]] = {}
        for port in (each for each in ports if not each.incoming):
            local.setdefault(port.segment.network_id, set()).update({port.mac, *port.addresses})
        with self._lock:
            for network_id, endpoints in self._table.networks.items():
                if network_id not in self._parsed:
                    self._parsed[network_id] = _parse(endpoints, own)
            return {
                network_id: _resolve(entries, local.get(network_id, ()))
                for network_id, entries in self._parsed.items()
                if entries
            }


def _parse(endpoints: Mapping[str, Collection[PortInfo]], own: Address) -> list[Remote]:
    entries = []
    for text in sorted(endpoints.keys() - {str(own)}):
        for info in sorted(endpoints[text]):
            try:
                endpoint = ipaddress.ip_address(parsers.ip_address(text))
                address = ipaddress.ip_address(parsers.ip_address(info.ip_address))
                if endpoint != own and endpoint.version == own.version:
                    entries.append(Remote(info.mac_address.lower(), address, endpoint))
            except ValueError as error:
                LOG.warning("Ignoring a forwarding entry: %s", error)
    return entries


def _resolve(entries: Collection[Remote], local: Collection[object]) -> Forwarding:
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
