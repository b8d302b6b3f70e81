"""Tell agents which MAC and IP addresses sit behind which tunnel endpoint."""

import ipaddress
import itertools
import logging
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

import msgspec

from ml2core.api import (
    ActivePort,
    HostContext,
    MechanismDriver,
    Network,
    NetworkContext,
    Port,
    PortContext,
    RequestContext,
    ResourceDict,
    Segment,
    SubnetContext,
    constants,
)
from ml2core.rpc import checked, topics
from ml2core.rpc.l2pop import FLOODING_ENTRY, NETWORKS_PER_QUERY, FdbEntries, PortInfo

LOG = logging.getLogger(__name__)

#: Called with the context, a network's id, the table and `exclude_host`. Returns the table.
FdbSource = Callable[..., FdbEntries]

_NO_TUNNELS = ("local", "flat", "vlan")
_ANNOUNCEMENTS_KEPT = 2000
# Some 200 kB.
_ENTRIES_PER_CAST = 4000
# More than any two servers' clocks differ by.
_CLOCK_MARGIN = timedelta(minutes=1)


@dataclass(frozen=True)
class _Placement:
    """Where an ACTIVE port is, and what is there."""

    host: str
    segment: Segment
    entries: list[PortInfo]


class L2populationMechanismDriver(MechanismDriver):
    """Tell agents which addresses sit behind which tunnel endpoint.

    It binds nothing, and stores nothing: tables are computed from the ports and the agents.
    """

    deferred = True

    def initialize(self) -> None:
        self._sources: dict[str, FdbSource] = {}
        self._announced: OrderedDict[tuple[str, int], None] = OrderedDict()
        self._announcing = threading.Lock()
        self.core.bus.serve(topics.L2POP_QUERY, [self.get_fdb_entries])

    def register_fdb_extend_func(self, name: str, func: FdbSource) -> None:
        """Add a source of further records to whole tables. A query's `source` leaves it out."""
        self._sources[name] = func

    def order_key(self, context: NetworkContext | SubnetContext | PortContext) -> str:
        return str(context.current.get("network_id") or context.current["id"])

    def wants_postcommit(self, context: NetworkContext | SubnetContext | PortContext) -> bool:
        if not self.core.bus.is_heard(topics.L2POP_UPDATE):
            return False
        if not isinstance(context, PortContext):
            return True
        return _placement(context.current, context.bottom_bound_segment) != _placement(
            context.original, context.original_bottom_bound_segment
        )

    def update_port_postcommit(self, context: PortContext) -> None:
        before = _placement(context.original, context.original_bottom_bound_segment)
        after = _placement(context.current, context.bottom_bound_segment)
        if before and after and (before.host, before.segment) == (after.host, after.segment):
            self._readdress(context, before, after)
            return
        if before:
            self._withdraw(context, before)
        if after:
            self._announce(context, after)

    def delete_port_postcommit(self, context: PortContext) -> None:
        if placement := _placement(context.current, context.bottom_bound_segment):
            self._withdraw(context, placement)

    def refresh_network_postcommit(self, context: HostContext) -> None:
        """Send the host the whole table, and everyone what is behind the host's endpoint."""
        request, network_id, host = context.plugin_context, context.current["id"], context.host
        was = _Endpoints([context.original_agent] if context.original_agent else [])
        now = self._endpoints(request, [host])
        served = [port for port in context.original_ports if was.of_port(port)]
        ports = self.core.get_active_ports(request, [network_id], host)
        ports = [port for port in ports if now.of_port(port)]
        entries = _by_endpoint(ports, now)
        if stale := _without(_by_endpoint(served, was), entries):
            table = _table(network_id, served[0].bottom_segment, stale)
            self._cast(request, "remove_fdb_entries", table)
        if entries:
            self._send_table(request, network_id, host)
            table = _table(network_id, ports[0].bottom_segment, entries)
            self._cast(request, "add_fdb_entries", table)

    def get_fdb_entries(
        self, context: RequestContext, network_ids: Any, host: Any = None, source: Any = None
    ) -> FdbEntries:
        """Each known network's table, less `host`'s own endpoint and the records of `source`."""
        shape = Annotated[list[str], msgspec.Meta(max_length=10 * NETWORKS_PER_QUERY)]
        ids = [i for i in checked("network_ids", network_ids, shape) if _may_exist(i)]
        host, source = checked("host", host, str | None), checked("source", source, str | None)
        # The bus is trusted, and agents' contexts name no project.
        service = RequestContext(request_id=context.request_id)
        networks = self.core.get_networks(service, {"id": ids})
        ports = defaultdict(list)
        for port in self.core.get_active_ports(service, ids):
            ports[port.network_id].append(port)
        hosts = {port.host for listed in ports.values() for port in listed}
        endpoints = self._endpoints(service, [*hosts, host] if host and _may_exist(host) else hosts)
        own = endpoints.of_host(host)
        tables: FdbEntries = {}
        for network in networks:
            listed = ports[network["id"]]
            others = {a: e for a, e in _by_endpoint(listed, endpoints).items() if a not in own}
            table = _table(network["id"], _segment_for(host, network, listed, endpoints), others)
            for name in self._sources:
                if name != source:
                    table = self._extended(context, name, network["id"], table, host)
            tables |= table
        return tables

    def _extended(
        self, context: RequestContext, name: str, network_id: str, table: FdbEntries, host: Any
    ) -> FdbEntries:
        """A source that fails must not keep the ports' own entries from the agents."""
        try:
            return dict(self._sources[name](context, network_id, table, exclude_host=host))
        except Exception:
            LOG.exception("source %s gave no table for network %s", name, network_id)
            return table

    def _announce(self, context: PortContext, placement: _Placement) -> None:
        request, port = context.plugin_context, context.current
        if not (address := self._address(context, placement)):
            return
        entries = placement.entries
        if not any(self._vouches(other, port) for other in self._neighbours(context, placement)):
            self._send_table(request, port["network_id"], placement.host)
            entries = [FLOODING_ENTRY, *entries]
        if entries:
            table = _table(port["network_id"], placement.segment, {address: entries})
            self._cast(request, "add_fdb_entries", table)
        with self._announcing:
            self._announced[port["id"], port["revision_number"]] = None
            if len(self._announced) > _ANNOUNCEMENTS_KEPT:
                self._announced.popitem(last=False)

    def _vouches(self, other: ActivePort, port: Port) -> bool:
        """Whether this port on the same host proves that the flooding entry has been sent.

        It does if it was announced earlier and has not changed since. Counting ports would not
        do: of several that come up together none is the first. In doubt the entry is repeated,
        so another worker, or one that has restarted, needs none of what this one remembers.
        """
        if other.id == port["id"]:
            return False
        age = datetime.fromisoformat(port["updated_at"]) - datetime.fromisoformat(other.updated_at)
        return age > _CLOCK_MARGIN or (other.id, other.revision_number) in self._announced

    def _withdraw(self, context: PortContext, placement: _Placement) -> None:
        if not (address := self._address(context, placement)):
            return
        is_last = not self._neighbours(context, placement)
        if entries := [FLOODING_ENTRY] * is_last + placement.entries:
            table = _table(context.current["network_id"], placement.segment, {address: entries})
            self._cast(context.plugin_context, "remove_fdb_entries", table)

    def _readdress(self, context: PortContext, before: _Placement, after: _Placement) -> None:
        lists = {
            "before": [entry for entry in before.entries if entry not in after.entries],
            "after": [entry for entry in after.entries if entry not in before.entries],
        }
        change = {name: entries for name, entries in lists.items() if entries}
        if change and (address := self._address(context, after)):
            action = {"chg_ip": {context.current["network_id"]: {address: change}}}
            self._cast(context.plugin_context, "update_fdb_entries", action)

    def _send_table(self, context: RequestContext, network_id: str, host: str) -> None:
        table = self.get_fdb_entries(context, [network_id], host)
        if any(network["ports"] for network in table.values()):
            self._cast(context, "add_fdb_entries", table, host)

    def _cast(
        self, context: RequestContext, method: str, entries: FdbEntries, host: str | None = None
    ) -> None:
        # A host has one queue, from which two agents would each get half the messages.
        fanout = not host or self._has_several_listeners(context, host)
        for part in [entries] if "chg_ip" in entries else _in_parts(entries):
            arguments: dict[str, Any] = {"fdb_entries": part}
            if host and fanout:
                arguments["host"] = host
            self.core.bus.cast(
                context, topics.L2POP_UPDATE, method, arguments, host=host, fanout=fanout
            )

    def _has_several_listeners(self, context: RequestContext, host: str) -> bool:
        service = RequestContext(request_id=context.request_id)
        reports = (a["configurations"] for a in self.core.get_agents(service, {"host": [host]}))
        return sum(bool(r.get("tunneling_ip") or r.get("l2_population")) for r in reports) > 1

    def _neighbours(self, context: PortContext, placement: _Placement) -> list[ActivePort]:
        """The ports that are ACTIVE on that host and kind of segment now, not at the change."""
        network_id, network_type = context.current["network_id"], placement.segment["network_type"]
        ports = self.core.get_active_ports(context.plugin_context, [network_id], placement.host)
        return [port for port in ports if port.bottom_segment["network_type"] == network_type]

    def _address(self, context: PortContext, placement: _Placement) -> str | None:
        endpoints = self._endpoints(context.plugin_context, [placement.host])
        return endpoints.of(placement.host, placement.segment)

    def _endpoints(self, context: RequestContext, hosts: Iterable[str]) -> "_Endpoints":
        service = RequestContext(request_id=context.request_id)
        return _Endpoints(self.core.get_agents(service, {"host": list(hosts)}))


class _Endpoints:
    """The tunnel endpoints that agents have reported, dead agents included."""

    def __init__(self, agents: Iterable[ResourceDict]) -> None:
        self._by_host: dict[str | None, dict[str, str]] = defaultdict(dict)
        # A living agent outranks one that it has replaced.
        for agent in sorted(agents, key=lambda agent: (agent["alive"], agent["agent_type"])):
            reported = agent["configurations"]
            address = reported.get("tunneling_ip")
            types = reported.get("l2pop_network_types", reported.get("tunnel_types"))
            if _is_address(address) and isinstance(types, list):
                self._by_host[agent["host"]].update(dict.fromkeys(map(str, types), address))

    def of(self, host: str, segment: Segment) -> str | None:
        return self._by_host[host].get(segment["network_type"])

    def of_port(self, port: ActivePort) -> str | None:
        return self.of(port.host, port.bottom_segment)

    def of_host(self, host: str | None) -> set[str]:
        return set(self._by_host[host].values())


def _placement(port: Port | None, segment: Segment | None) -> _Placement | None:
    if port and segment and port["status"] == constants.PORT_STATUS_ACTIVE:
        entries = [PortInfo(port["mac_address"], ip["ip_address"]) for ip in port["fixed_ips"]]
        return _Placement(port["binding:host_id"], segment, entries)
    return None


def _by_endpoint(ports: Iterable[ActivePort], endpoints: _Endpoints) -> dict[str, list[PortInfo]]:
    entries: dict[str, list[PortInfo]] = {}
    for port in ports:
        if address := endpoints.of_port(port):
            behind = entries.setdefault(address, [FLOODING_ENTRY])
            behind += [PortInfo(port.mac_address, ip) for ip in port.ip_addresses]
    return entries


def _without(
    entries: dict[str, list[PortInfo]], others: dict[str, list[PortInfo]]
) -> dict[str, list[PortInfo]]:
    rest = {at: sorted({*behind} - {*others.get(at, ())}) for at, behind in entries.items()}
    return {at: behind for at, behind in rest.items() if behind}


def _segment_for(
    host: str | None, network: Network, ports: Sequence[ActivePort], endpoints: _Endpoints
) -> Segment:
    """A table names one segment: the asker's, else one in use, else the first for tunnels."""
    for port in itertools.chain((port for port in ports if port.host == host), ports):
        if endpoints.of_port(port):
            return port.bottom_segment
    segments = [
        Segment(
            network_type=shown["provider:network_type"],
            segmentation_id=shown.get("provider:segmentation_id"),
        )
        for shown in network.get("segments") or [network]
    ]
    return next((s for s in segments if s["network_type"] not in _NO_TUNNELS), segments[0])


def _table(network_id: str, segment: Segment, ports: dict[str, list[PortInfo]]) -> FdbEntries:
    header = {"segment_id": segment["segmentation_id"], "network_type": segment["network_type"]}
    return {network_id: {**header, "ports": ports}}


def _in_parts(tables: FdbEntries) -> Iterator[FdbEntries]:
    """Tables that add up to these, and that each fit a message."""
    for network_id, table in tables.items():
        entries = [(at, entry) for at, behind in table["ports"].items() for entry in behind]
        for start in range(0, len(entries), _ENTRIES_PER_CAST):
            ports = defaultdict(list)
            for at, entry in entries[start : start + _ENTRIES_PER_CAST]:
                ports[at].append(entry)
            yield {network_id: {**table, "ports": dict(ports)}}


def _may_exist(name: str) -> bool:
    return name.isprintable() and len(name) <= 255


def _is_address(value: object) -> bool:
    try:
        ipaddress.ip_address(value if isinstance(value, str) else "")
    except ValueError:
        return False
    return True
