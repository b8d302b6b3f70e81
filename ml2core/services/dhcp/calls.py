"""What DHCP agents ask of the server."""

import functools
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ml2core.api import (
    ApiError,
    Core,
    Document,
    RequestContext,
    ResourceDict,
    ServiceUnavailable,
    Store,
    Write,
    chunks,
    constants,
    parsers,
    stored,
)
from ml2core.rpc import as_service, checked

from ..scheduling import Scheduler, hosts_of
from . import hosting

LOG = logging.getLogger(__name__)

_SUBNET_KEYS = ("id", "cidr", "ip_version", "gateway_ip", "dns_nameservers", "host_routes")
_PORT_KEYS = ("id", "network_id", "mac_address", "fixed_ips", "extra_dhcp_opts", "device_owner")


class Calls:
    def __init__(self, core: Core, scheduler: Scheduler) -> None:
        self._core, self._scheduler = core, scheduler
        self.methods: list[Callable[..., Any]] = [
            self.get_dhcp_network_ids,
            self.get_dhcp_networks,
            self.get_dhcp_ports,
            self.dhcp_ready_on_ports,
        ]

    def get_dhcp_network_ids(self, context: RequestContext, host: Any) -> list[str]:
        return self._scheduler.ids_for(_host(host))

    def get_dhcp_networks(
        self, context: RequestContext, host: Any, network_ids: Any
    ) -> list[ResourceDict]:
        """Those that the host should serve. Its port on each is made, or brought up to date."""
        context, host = as_service(context), _host(host)
        found = self._core.store.get("network", checked("network_ids", network_ids, list[str]))
        ours = [each for each in found.values() if host in hosts_of(each)]
        subnets = self._core.store.get("subnet", (i for each in ours for i in each["subnets"]))
        ports, replies = self._ports([each["id"] for each in ours]), []
        for network in ours:
            own = [subnets[i] for i in network["subnets"] if i in subnets]
            if reply := self._describe(context, host, network, own, ports[network["id"]]):
                replies.append(reply)
        return replies

    def get_dhcp_ports(self, context: RequestContext, port_ids: Any) -> list[ResourceDict]:
        found = self._core.store.get("port", checked("port_ids", port_ids, list[str]))
        return list(map(_describe_port, found.values()))

    def dhcp_ready_on_ports(self, context: RequestContext, port_ids: Any) -> None:
        self._release(as_service(context), checked("port_ids", port_ids, list[str]))

    def _release(self, context: RequestContext, port_ids: Collection[str]) -> None:
        self._core.complete_ports(context, port_ids, constants.DHCP_ENTITY)

    def _describe(
        self,
        context: RequestContext,
        host: str,
        network: Document,
        subnets: Sequence[Document],
        ports: Sequence[Document],
    ) -> ResourceDict | None:
        network_id = network["id"]
        wanted = [subnet["id"] for subnet in subnets if hosting.is_served(subnet)]
        own = _own_port(ports, network_id, host)
        if not _fits(own, host, wanted, subnets):
            self._repair_port(context, network_id, host, wanted)
            ports = self._ports([network_id])[network_id]
            own = _own_port(ports, network_id, host)
        reached = [s for s in subnets if own and s["id"] in wanted and s["id"] in _subnets_of(own)]
        described = list(map(_describe_port, ports))
        if not own or not reached:
            # Nothing can be served, so nothing is worth waiting for.
            self._release(context, [port["id"] for port in described if port["waiting"]])
            return None
        has_names = "dns_domain" in self._core.store.show("network", network)
        return {
            "id": network_id,
            "mtu": network["mtu"],
            "port_id": own["id"],
            "subnets": [{key: subnet[key] for key in _SUBNET_KEYS} for subnet in reached],
            "ports": described,
            # A subnet had no address for the host. It is tried again when the agent next asks.
            "partial": len(reached) < len(wanted),
            # With the DNS extension, the agent must serve the names that the API shows.
            "domain": self._core.conf.dns_domain if has_names else None,
        }

    def _ports(self, network_ids: Sequence[str]) -> dict[str, list[Document]]:
        """By network."""
        store = self._core.store
        found: dict[str, list[Document]] = {each: [] for each in network_ids}
        for some in chunks(network_ids):
            for port in store.find("port", store.columns("port")["network_id"].in_(some)):
                found[port["network_id"]].append(port)
        return found

    def _repair_port(
        self, context: RequestContext, network_id: str, host: str, wanted: Sequence[str]
    ) -> None:
        """If the subnets cannot all give an address, those that can are still served."""

        def attempt(subnet_ids: Sequence[str]) -> bool:
            try:
                self._core.store.write(
                    context, functools.partial(_fit, self._core.store, network_id, host, subnet_ids)
                )
            except ServiceUnavailable:
                raise
            except ApiError as error:
                LOG.warning("network %s gives host %s no DHCP address: %s", network_id, host, error)
                return False
            return True

        if not attempt(wanted) and len(wanted) > 1:
            for subnet_id in wanted:
                attempt([subnet_id])


def _fit(store: Store, network_id: str, host: str, adding: Sequence[str], write: Write) -> None:
    """Give the host's port addresses on these subnets, and take away those not served."""
    network = write.lock("network", [network_id]).get(network_id)
    if network is None or host not in hosts_of(network):
        return
    device = hosting.device_id(network_id, host)
    served = {subnet["id"] for subnet in hosting.served_subnets(write, network)}
    candidates = hosting.ports_of_host(store, write, network_id, host)
    candidates += hosting.dhcp_ports(store, write, network_id, [hosting.RESERVED])
    if not served:
        for each in candidates:
            write.delete("port", each["id"])
        return
    port = _own_port(candidates, network_id, host) or next(iter(candidates), None)
    ips = [ip for ip in port["fixed_ips"] if ip["subnet_id"] in served] if port else []
    missing = served.intersection(adding) - {ip["subnet_id"] for ip in ips}
    ips += [{"subnet_id": each} for each in sorted(missing)]
    body = {"device_id": device, "binding:host_id": host, "fixed_ips": ips}
    if port:
        write.update("port", port["id"], body)
    else:
        owner = {"device_owner": constants.DEVICE_OWNER_DHCP, "project_id": network["project_id"]}
        write.create("port", [body | owner | {"network_id": network_id}])


def _fits(
    port: Document | None, host: str, wanted: Sequence[str], subnets: Sequence[Document]
) -> bool:
    if port is None or not wanted:
        return port is None and not wanted
    # Every port has an address on an automatic subnet, whether it is served or not.
    unused = _subnets_of(port) - {*wanted, *(s["id"] for s in subnets if stored.is_automatic(s))}
    return port["binding:host_id"] == host and not unused and _subnets_of(port) >= set(wanted)


def _own_port(ports: Sequence[Document], network_id: str, host: str) -> Document | None:
    own = (constants.DEVICE_OWNER_DHCP, hosting.device_id(network_id, host))
    return next((port for port in ports if (port["device_owner"], port["device_id"]) == own), None)


def _subnets_of(port: Document) -> set[str]:
    return {ip["subnet_id"] for ip in port["fixed_ips"]}


def _describe_port(port: Document) -> ResourceDict:
    more = {"dns_name": port.get("dns_name", ""), "waiting": hosting.is_waiting(port)}
    return {key: port[key] for key in _PORT_KEYS} | more


def _host(host: Any) -> str:
    return parsers.parse_value("host", parsers.text(), host)
