"""The `openstack` commands that give a packet a way to go, and the cloud as it would then be."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address, ip_network
from itertools import pairwise
from typing import Any

from ml2core.api import Document, constants, stored
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory, router_ports
from ml2core.plugin.ml2 import Ml2Plugin

from . import cures, layout, routes
from .packet import End, Packet
from .trail import Cure, label

_Row = Sequence[tuple[Document, Address | None]]


class Supposing(Inventory):
    """The cloud as it would be after some commands. Nothing is written."""

    def __init__(self, plugin: Ml2Plugin) -> None:
        super().__init__(plugin)
        self._new: list[tuple[str, Document]] = []
        #: What stands in for the addresses that the server would choose.
        self.guessed: set[Address] = set()

    def suppose(self, kind: str, resource: Document) -> None:
        if known := self.get(kind, resource["id"]):
            known.update(resource)
        else:
            self._new.append((kind, resource))
            self._by_id[kind, resource["id"]] = resource
            self._lists.clear()
            self.guessed.update(resource.get("_guessed", ()))

    def _read(self, kind: str, filters: Mapping[str, Sequence[Any]]) -> list[Document]:
        new = (each for its_kind, each in self._new if its_kind == kind)
        matching = [each for each in new if all(each.get(k) in v for k, v in filters.items())]
        return [*super()._read(kind, filters), *matching]


class Joining:
    """Each cure is one step towards the packet's destination. It never joins two projects."""

    def __init__(self, cloud: Inventory, packet: Packet, goal: End) -> None:
        self._cloud, self._packet, self._goal = cloud, packet, goal
        self._address = packet.destination
        #: The destination's subnet; None if the way to it is through an external network.
        self._home: Document | None = None
        if goal.port and not layout.is_external(layout.network_of(cloud, goal.port)):
            self._home = layout.subnet_with(cloud, goal.port["network_id"], self._address)

    def from_subnet(self, subnet: Document | None) -> Cure | None:
        """For a VM that has no gateway, or whose gateway is not there."""
        if subnet is None or "router" not in self._cloud.plugin.engine.kinds:
            return None
        for _, address in layout.routers_in(self._cloud, subnet):
            return self._host_route(subnet, address)
        if not self._can_be_added(subnet):
            return Cure(advice="A router needs a free gateway_ip, on a network that is not local.")
        near = [r for r, _ in layout.routers_in(self._cloud, self._home)] if self._home else []
        own = self._cloud.find("router", project_id=[subnet["project_id"]])
        for router in (*near, *sorted(own, key=lambda each: not each.get("_gateway"))):
            if self._fits(router, subnet):
                return self._interface(router, subnet)
        name = cures.unused_name(self._cloud, "router", f"for-subnet-{subnet['id']}")
        router = {"id": name, "project_id": subnet["project_id"], "admin_state_up": True}
        router |= {"status": "ACTIVE", "external_gateway_info": None, "routes": [], "_hosts": [""]}
        create = ["router", "create", *cures.owned_like(subnet), name]
        added = self._interface(router, subnet)
        return Cure([create, *added.commands], supposed=added.supposed)

    def from_router(self, router: Document) -> Cure | None:
        """For a packet that finds no way on. This is the first router that it crossed."""
        for row in layout.chains(self._cloud, router, self._address.version):
            if self._is_last(row[-1][0]):
                return self._extra_route(row)
        if self._home is None:
            return self._gateway(router)
        if self._can_be_added(self._home) and self._fits(router, self._home):
            return self._interface(router, self._home)
        return self.floating_ip()

    def floating_ip(self) -> Cure | None:
        """For a fixed address that the sender has no way to."""
        cloud, port, home = self._cloud, self._goal.port, self._home
        if not (port and home) or self._packet.is_reply or self._address.version == 6:
            return None
        if port["device_owner"].startswith("network:"):
            return None
        for each in cloud.find("floatingip", port_id=[port["id"]]):
            return Cure(advice=f"Send it to the floating IP {each['floating_ip_address']}.")
        for router, _ in layout.routers_in(cloud, home):
            if not (gateway := layout.gateway_of(cloud, router)):
                return self._gateway(router)
            floating = layout.floating_ips_of(cloud, router)
            forwardings = (f for each in floating for f in each.get("port_forwardings", ()))
            if any(each["internal_port_id"] == port["id"] for each in forwardings):
                return Cure(advice="Send it to the floating IP that forwards ports to this one.")
            return self._new_floating_ip(router, gateway["network_id"], port)
        outward = Joining(cloud, self._packet.reply(), End(self._packet.source))
        return outward.from_subnet(home)

    def source_nat(self, router: Document) -> Cure | None:
        info = router["external_gateway_info"]
        if self._address.version == 6 or info["enable_snat"]:
            return None
        words = ["router", "set", "--external-gateway", info["network_id"], "--enable-snat"]
        changed = router | {"external_gateway_info": info | {"enable_snat": True}}
        return Cure([[*words, router["id"]]], supposed=[("router", changed)])

    def _is_last(self, router: Document) -> bool:
        if self._home is None:
            return bool(router.get("_gateway"))
        return any(each is router for each, _ in layout.routers_in(self._cloud, self._home))

    def _can_be_added(self, subnet: Document) -> bool:
        segments = stored.segments_of(layout.network_of(self._cloud, subnet))
        if any(each["network_type"] == "local" for each in segments):
            return False
        gateway = subnet["gateway_ip"] and ip_address(subnet["gateway_ip"])
        return bool(gateway) and not layout.holders(self._cloud, subnet["network_id"], gateway)

    def _fits(self, router: Document, subnet: Document) -> bool:
        ports = router_ports(self._cloud, router)
        taken = (ip_network(s["cidr"]) for p in ports for s in layout.subnets_of(self._cloud, p))
        overlaps = any(ip_network(subnet["cidr"]).overlaps(each) for each in taken)
        return router["project_id"] == subnet["project_id"] and not overlaps

    def _host_route(self, subnet: Document, via: Address) -> Cure:
        route = {"destination": str(ip_network(self._address)), "nexthop": str(via)}
        spelt = f"destination={route['destination']},gateway={via}"
        return Cure(
            [["subnet", "set", "--host-route", spelt, subnet["id"]]],
            "A VM gets a new host route when it renews its DHCP lease; or add it by hand.",
            [("subnet", subnet | {"host_routes": [*subnet["host_routes"], route]})],
        )

    def _interface(self, router: Document, subnet: Document) -> Cure:
        owner = constants.DEVICE_OWNER_ROUTER_INTERFACE
        port = _new_port(owner, router["id"], subnet, ip_address(subnet["gateway_ip"]))
        joined = router | {"_interfaces": [*router.get("_interfaces", ()), port["id"]]}
        command = ["router", "add", "subnet", router["id"], subnet["id"]]
        return Cure([command], supposed=[("port", port), ("router", joined)])

    def _extra_route(self, row: _Row) -> Cure | None:
        """For the first router in the row that does not send the packet to the next."""
        for (router, _), (_, via) in pairwise(row):
            found = routes.best(routes.of_router(self._cloud, router), self._address)
            if [each.via for each in found] == [via]:
                continue
            prefix = ip_network(self._home["cidr"]) if self._home else ip_network(self._address)
            if found and found[0].prefix.prefixlen >= prefix.prefixlen:
                prefix = ip_network(self._address)
            if found and found[0].prefix == prefix:
                return Cure(advice=f"Correct the route of {label('router', router)} to {prefix}.")
            route = {"destination": str(prefix), "nexthop": str(via)}
            spelt = f"destination={prefix},gateway={via}"
            changed = router | {"routes": [*router["routes"], route]}
            command = ["router", "add", "route", "--route", spelt, router["id"]]
            return Cure([command], supposed=[("router", changed)])
        return None

    def _gateway(self, router: Document) -> Cure | None:
        networks = self._cloud.find("network", **{"router:external": [True]})
        for network in sorted(networks, key=lambda each: not each.get("is_default")):
            if free := self._free_address(network["id"]):
                port = _new_port(constants.DEVICE_OWNER_ROUTER_GATEWAY, router["id"], *free)
                snat = self._cloud.plugin.conf.enable_snat_by_default
                info = {"network_id": network["id"], "enable_snat": snat}
                changed = router | {"external_gateway_info": info, "_gateway": port["id"]}
                command = ["router", "set", "--external-gateway", network["id"], router["id"]]
                supposed = [("port", port | {"_guessed": [free[1]]}), ("router", changed)]
                return Cure([command], supposed=supposed)
        return Cure(advice="The cloud needs an external network with a free address.")

    def _new_floating_ip(self, router: Document, network_id: str, port: Document) -> Cure | None:
        if not (free := self._free_address(network_id)):
            return None
        floating = {"id": f"floating-for-{port['id']}", "floating_network_id": network_id}
        floating |= {"floating_ip_address": str(free[1]), "fixed_ip_address": str(self._address)}
        floating |= {"port_id": port["id"], "router_id": router["id"]}
        holder = _new_port(constants.DEVICE_OWNER_FLOATING_IP, floating["id"], *free)
        words = ["floating", "ip", "create", *cures.owned_like(port)]
        return Cure(
            [[*words, "--port", port["id"], "--fixed-ip-address", self._address, network_id]],
            "Send the packet to the new floating IP.",
            [("port", holder | {"_guessed": [free[1]]}), ("floatingip", floating)],
            End(free[1], port),
        )

    def _free_address(self, network_id: str) -> tuple[Document, Address] | None:
        ports = self._cloud.find("port", network_id=[network_id])
        taken = {a for port in ports for a in layout.addresses_of(port)}
        taken |= {self._packet.source, self._address}
        for subnet in layout.subnets_on(self._cloud, network_id):
            is_right = subnet["ip_version"] == self._address.version
            for pool in subnet["allocation_pools"] if is_right else ():
                address, last = ip_address(pool["start"]), int(ip_address(pool["end"]))
                while address in taken:
                    address += 1
                if int(address) <= last:
                    return subnet, address
        return None


def _new_port(owner: str, device_id: str, subnet: Document, address: Address) -> Document:
    port = {"id": f"{device_id}-in-{subnet['id']}", "network_id": subnet["network_id"]}
    port |= {"fixed_ips": [{"subnet_id": subnet["id"], "ip_address": str(address)}]}
    port |= {"device_owner": owner, "device_id": device_id, "allowed_address_pairs": []}
    port |= {"admin_state_up": True, "binding:vnic_type": "normal", "binding:profile": {}}
    return stored.with_host(port, "") | {"status": constants.PORT_STATUS_ACTIVE}
