"""The driver. Its hooks send Neutron's broadcasts, for those who do not follow the feed."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Annotated, Any

import msgspec

from ml2core.api import (
    FOLLOWS_FEEDS,
    ActivePort,
    HostContext,
    MechanismDriver,
    NetworkContext,
    Port,
    PortContext,
    RequestContext,
    Segment,
    SubnetContext,
    Worker,
    constants,
)
from ml2core.rpc import checked, topics
from ml2core.rpc.l2pop import FLOODING_ENTRY, NETWORKS_PER_QUERY, FdbEntries, PortInfo

from . import tables
from .endpoints import Endpoints
from .feed import ForwardingFeed
from .sources import OWN_ROLE, FdbSource, Sources

_ANNOUNCEMENTS_KEPT = 2000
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
        self._sources = Sources(self.core)
        self.core.producer.add_feed(ForwardingFeed(self.core, self._sources))
        # By a port's id and revision: its network and host.
        self._announced: OrderedDict[tuple[str, int], tuple[str, str]] = OrderedDict()
        self._announcing = threading.Lock()
        self.core.bus.serve(topics.L2POP_QUERY, [self.get_fdb_entries])

    def register_fdb_extend_func(self, name: str, func: FdbSource) -> None:
        """Add a source of further records to whole tables. A query's `source` leaves it out."""
        self._sources.add(name, func)

    def get_workers(self) -> Sequence[Worker]:
        return [self._sources]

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
        was = Endpoints([context.original_agent] if context.original_agent else [])
        now = self._endpoints(request, [host])
        served = [port for port in context.original_ports if was.of_port(port)]
        ports = self.core.get_active_ports(request, [network_id], host)
        ports = [port for port in ports if now.of_port(port)]
        entries = tables.by_endpoint(ports, now)
        if stale := tables.without(tables.by_endpoint(served, was), entries):
            table = tables.table(network_id, served[0].bottom_segment, stale)
            self._cast(request, "remove_fdb_entries", table)
        if entries:
            self._send_table(request, network_id, host)
            table = tables.table(network_id, ports[0].bottom_segment, entries)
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
        found: FdbEntries = {}
        for network in networks:
            listed = ports[network["id"]]
            others = {
                a: e for a, e in tables.by_endpoint(listed, endpoints).items() if a not in own
            }
            table = tables.table(
                network["id"], tables.segment_for(host, network, listed, endpoints), others
            )
            found |= self._sources.extended(context, table, host, without=source)
        return found

    def _announce(self, context: PortContext, placement: _Placement) -> None:
        request, port = context.plugin_context, context.current
        if not (address := self._address(context, placement)):
            return
        entries = placement.entries
        if not self._floods_already(context, placement):
            self._send_table(request, port["network_id"], placement.host)
            entries = [FLOODING_ENTRY, *entries]
        if entries:
            table = tables.table(port["network_id"], placement.segment, {address: entries})
            self._cast(request, "add_fdb_entries", table)
        with self._announcing:
            self._announced[port["id"], port["revision_number"]] = (
                port["network_id"],
                placement.host,
            )
            if len(self._announced) > _ANNOUNCEMENTS_KEPT:
                self._announced.popitem(last=False)

    def _floods_already(self, context: PortContext, placement: _Placement) -> bool:
        """The port that was last announced there usually settles it, and saves reading them all."""
        port, place = context.current, (context.current["network_id"], placement.host)
        with self._announcing:
            last = next(
                (i for (i, _), at in reversed(self._announced.items()) if at == place), None
            )
        return any(
            self._vouches(other, port)
            for among in ([[last], None] if last else [None])
            for other in self._neighbours(context, placement, among)
        )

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
            table = tables.table(
                context.current["network_id"], placement.segment, {address: entries}
            )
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
        service = RequestContext(request_id=context.request_id)
        reports = (a["configurations"] for a in self.core.get_agents(service, {"host": [host]}))
        listeners = [r for r in reports if r.get("tunneling_ip") or r.get("l2_population")]
        if all(each.get(FOLLOWS_FEEDS) for each in listeners):
            return
        table = self.get_fdb_entries(context, [network_id], host)
        if any(network["ports"] for network in table.values()):
            # A host has one queue, from which two agents would each get half the messages.
            self._cast(context, "add_fdb_entries", table, host, fanout=len(listeners) > 1)

    def _cast(
        self,
        context: RequestContext,
        method: str,
        entries: FdbEntries,
        host: str | None = None,
        fanout: bool = True,
    ) -> None:
        if self._sources.by_name:
            context = replace(context, roles=(*context.roles, OWN_ROLE))
        for part in [entries] if "chg_ip" in entries else tables.in_parts(entries):
            arguments: dict[str, Any] = {"fdb_entries": part}
            if host and fanout:
                arguments["host"] = host
            self.core.bus.cast(
                context, topics.L2POP_UPDATE, method, arguments, host=host, fanout=fanout
            )

    def _neighbours(
        self, context: PortContext, placement: _Placement, among: list[str] | None = None
    ) -> list[ActivePort]:
        """The ports that are ACTIVE on that host and kind of segment now, not at the change."""
        network_id, network_type = context.current["network_id"], placement.segment["network_type"]
        ports = self.core.get_active_ports(
            context.plugin_context, [network_id], placement.host, among
        )
        return [port for port in ports if port.bottom_segment["network_type"] == network_type]

    def _address(self, context: PortContext, placement: _Placement) -> str | None:
        endpoints = self._endpoints(context.plugin_context, [placement.host])
        return endpoints.of(placement.host, placement.segment)

    def _endpoints(self, context: RequestContext, hosts: Iterable[str]) -> Endpoints:
        service = RequestContext(request_id=context.request_id)
        return Endpoints(self.core.get_agents(service, {"host": list(hosts)}))


def _placement(port: Port | None, segment: Segment | None) -> _Placement | None:
    if port and segment and port["status"] == constants.PORT_STATUS_ACTIVE:
        entries = [PortInfo(port["mac_address"], ip["ip_address"]) for ip in port["fixed_ips"]]
        return _Placement(port["binding:host_id"], segment, entries)
    return None


def _may_exist(name: str) -> bool:
    return name.isprintable() and len(name) <= 255
