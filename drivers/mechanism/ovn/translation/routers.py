"""A router, with its ports, routes, NAT and port forwardings."""

from collections.abc import Collection, Iterator, Sequence
from ipaddress import ip_address, ip_network

from ml2core.api import Document, constants, stored

from ..options import Settings
from ..resources import Resources
from ..rows import (
    BALANCER,
    CHASSIS_GROUP,
    FORWARDING_OWNER,
    NAT,
    REVISION,
    ROUTE,
    ROUTER,
    ROUTER_PORT,
    Row,
    flag,
    name_of,
    switch_key,
)
from . import qos
from .switches import cidrs_of, physical_network

FORWARDED_PROTOCOLS = ("tcp", "udp", "sctp")


class Router:
    def __init__(self, router: Document, resources: Resources, settings: Settings) -> None:
        self._router, self._resources, self._settings = router, resources, settings
        self._name = name_of(router["id"])
        self._key = ROUTER, self._name
        self._inside: list[Document] = []
        self._gateway: Document | None = None
        for port in filter(None, map(resources.ports.get, stored.ports_of_router(router))):
            # OVN takes no router port without an address.
            if port["network_id"] not in resources.networks or not self._subnets(port):
                continue
            if port["device_owner"] == constants.DEVICE_OWNER_ROUTER_GATEWAY:
                self._gateway = port
            else:
                self._inside.append(port)

    def rows(self, floating_ips: Sequence[Document], virtual: Collection[str]) -> Iterator[Row]:
        router, gateway = self._router, self._gateway
        options = {
            "always_learn_from_arp_request": "false",
            "dynamic_neigh_routers": "true",
            "mac_binding_age_threshold": str(self._settings.ovn.mac_binding_age_threshold),
        }
        tags = {
            "neutron:router_name": router["name"],
            "neutron:availability_zone_hints": "",
            REVISION: str(router["revision_number"]),
        }
        columns = {"name": self._name, "enabled": router["admin_state_up"], "options": options}
        yield Row(self._key, columns | {"external_ids": tags})
        yield from map(self._port, filter(None, (*self._inside, gateway)))
        yield from self._routes()
        if gateway is None or not (info := router["external_gateway_info"]):
            return
        if info["enable_snat"]:
            yield from self._snat(gateway)
        yield from qos.rows(
            self._policy(info, gateway), ("neutron:router_id", router["id"]), gateway
        )
        for floating in floating_ips:
            yield from self._floating_ip(floating, gateway, virtual)

    def _subnets(self, port: Document) -> list[Document]:
        ids = dict.fromkeys(ip["subnet_id"] for ip in port["fixed_ips"])
        return [*filter(None, map(self._resources.subnets.get, ids))]

    def _network(self, port: Document) -> Document:
        return self._resources.networks[port["network_id"]]

    def _policy(self, user: Document, gateway: Document) -> Document | None:
        policy_id = user.get("qos_policy_id") or self._network(gateway).get("qos_policy_id")
        return self._resources.policies.get(policy_id or "")

    def _port(self, port: Document) -> Row:
        name, is_gateway = f"lrp-{port['id']}", port is self._gateway
        inside = [*map(self._network, self._inside)]
        # Tunnels cannot carry what a host has routed onto a physical network.
        is_bridged = self._settings.ovn.enable_distributed_floating_ip and all(
            map(physical_network, inside)
        )
        is_physical = physical_network(self._network(port))
        mtu = min(each["mtu"] for each in (*inside, self._network(port)))
        columns = {
            "name": name,
            "mac": port["mac_address"],
            "networks": cidrs_of(port, self._resources.subnets),
            "enabled": [] if port["admin_state_up"] else [False],
            "ipv6_ra_configs": self._advertisements(port),
            "options": {
                "reside-on-redirect-chassis": flag(not is_bridged) if is_physical else None,
                "gateway_mtu": str(mtu) if is_gateway else None,
                "redirect-type": "bridged" if is_gateway and is_bridged and inside else None,
            },
            "external_ids": {
                "neutron:subnet_ids": " ".join(each["id"] for each in self._subnets(port)),
                "neutron:network_name": name_of(port["network_id"]),
                "neutron:router_name": self._name,
                "neutron:is_ext_gw": str(is_gateway),
                REVISION: str(port["revision_number"]),
            },
        }
        group = {"ha_chassis_group": (CHASSIS_GROUP, self._name) if is_gateway else None}
        return Row((ROUTER_PORT, name), columns, [(self._key, "ports")], dict(group))

    def _advertisements(self, port: Document) -> dict[str, str | None]:
        mode = next(filter(None, (s["ipv6_address_mode"] for s in self._subnets(port))), None)
        if mode is None:
            return {}
        metadata = self._settings.metadata_addresses.get(6)
        return {
            "address_mode": mode.replace("-", "_"),
            "send_periodic": flag(port is not self._gateway),
            "mtu": str(self._network(port)["mtu"]),
            "route_info": f"MEDIUM-{metadata}/128" if metadata else None,
        }

    def _routes(self) -> Iterator[Row]:
        routes = [(each["destination"], each["nexthop"], "") for each in self._router["routes"]]
        for subnet in self._subnets(self._gateway) if self._gateway else ():
            everywhere = "0.0.0.0/0" if subnet["ip_version"] == 4 else "::/0"
            # With a second default route, OVN would share the traffic between the two.
            if subnet["gateway_ip"] and all(route[0] != everywhere for route in routes):
                routes.append((everywhere, subnet["gateway_ip"], subnet["id"]))
        for prefix, nexthop, subnet_id in routes:
            tags = {
                "neutron:is_static_route": "true",
                "neutron:is_ext_gw": "true" if subnet_id else None,
                "neutron:subnet_id": subnet_id or None,
            }
            columns = {"ip_prefix": prefix, "nexthop": nexthop, "external_ids": tags}
            yield Row((ROUTE, self._name, prefix, nexthop), columns, [(self._key, "static_routes")])

    def _snat(self, gateway: Document) -> Iterator[Row]:
        sources = [
            s["cidr"] for p in self._inside for s in self._subnets(p) if s["ip_version"] == 4
        ]
        if self._settings.ovn.ovn_router_indirect_snat:
            # Neutron's one rule for 0.0.0.0/0 would translate floating IPs' replies a second time,
            # and so lose those that go to the router's own VMs.
            subnets = [*map(ip_network, sources)]
            sources += [
                route["destination"]
                for route in self._router["routes"]
                if any(ip_address(route["nexthop"]) in subnet for subnet in subnets)
            ]
        addresses = [ip["ip_address"] for ip in gateway["fixed_ips"] if ":" not in ip["ip_address"]]
        for source in dict.fromkeys(sources):
            for address in addresses:
                columns = {"type": "snat", "logical_ip": source, "external_ip": address}
                tags = {"external_ids": {"neutron:router_name": self._name}}
                yield Row((NAT, self._name, source, address), columns | tags, [(self._key, "nat")])

    def _floating_ip(
        self, floating: Document, gateway: Document, virtual: Collection[str]
    ) -> Iterator[Row]:
        known, address = self._resources.known_ports, floating["floating_ip_address"]
        own, target = (
            known.get(stored.port_of_floating_ip(floating)),
            known.get(floating["port_id"]),
        )
        tags = {
            "neutron:fip_id": floating["id"],
            "neutron:fip_network_id": floating["floating_network_id"],
            "neutron:router_name": self._name,
        }
        resident = f"cr-lrp-{gateway['id']}"
        if own and target:
            is_bound = target["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES
            has_host = is_bound or target["id"] in virtual
            is_distributed = self._settings.ovn.enable_distributed_floating_ip and has_host
            resident = target["id"] if is_distributed else resident
            more = {
                "neutron:fip_port_id": target["id"],
                "neutron:fip_external_mac": own["mac_address"],
                REVISION: str(floating["revision_number"]),
            }
            columns = {
                "type": "dnat_and_snat",
                "logical_ip": floating["fixed_ip_address"],
                "external_ip": address,
                "logical_port": target["id"],
                "external_mac": [own["mac_address"]] if is_distributed else [],
                "options": {"stateless": flag(self._settings.ovn.stateless_nat_enabled)},
                "external_ids": tags | more,
            }
            yield Row((NAT, floating["id"]), columns, [(self._key, "nat")])
        yield from self._balancers(floating, tags | {"neutron:device_owner": FORWARDING_OWNER})
        policy, owner = self._policy(floating, gateway), ("neutron:fip_id", floating["id"])
        yield from qos.rows(policy, owner, gateway, floating=(address, resident))

    def _balancers(self, floating: Document, tags: dict[str, str]) -> Iterator[Row]:
        """As in Neutron, a protocol's single ports share a row, and each of a range has its own."""
        holders = dict.fromkeys([self._key, *(switch_key(p["network_id"]) for p in self._inside)])
        rows: dict[str, Row] = {}
        for forwarding in floating.get("port_forwardings", ()):
            protocol = forwarding["protocol"]
            outer, inner = (stored.forwarded_ports(forwarding, s) for s in ("external", "internal"))
            for position, port in enumerate(outer if protocol in FORWARDED_PROTOCOLS else ()):
                name = f"pf-floatingip-{floating['id']}-{protocol}"
                name += f"-{port}" if len(outer) > 1 else ""
                columns = {"name": name, "protocol": protocol, "vips": {}, "external_ids": tags}
                # Connections end with their forwarding.
                columns["options"] = {"ct_flush": "true"}
                new = Row((BALANCER, name), columns, [(key, "load_balancer") for key in holders])
                target = f"{forwarding['internal_ip_address']}:{inner[position % len(inner)]}"
                vips = rows.setdefault(name, new).columns["vips"]
                vips[f"{floating['floating_ip_address']}:{port}"] = target
        yield from rows.values()
