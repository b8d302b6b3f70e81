"""Networks and ports, as logical switches and their ports."""

from collections import defaultdict
from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from ml2core.api import Document, constants, stored

from ..options import Settings
from ..resources import (
    HOST,
    Resources,
    bare,
    capabilities_of,
    is_external,
    is_metadata,
    may_be_virtual,
    subports_of,
)
from ..rows import (
    CHASSIS_GROUP,
    DNS,
    DROP_GROUP,
    PORT_GROUP,
    REVISION,
    SWITCH_PORT,
    Row,
    flag,
    group_name,
    name_of,
    switch_key,
)
from . import dhcp, qos

_PHYSICAL_NETWORK = "neutron:provnet-physical-network"
_LOCAL_OWNERS = ("network:distributed", "ovn-lb-hm:distributed")
_VRRP_MACS = ("00:00:5e:00:01:", "00:00:5e:00:02:")
#: A port's options that are ours, to remove those that its present type does not have.
_NO_OPTIONS = dict.fromkeys(
    (
        *("requested-chassis", "activation-strategy", "virtual-ip", "virtual-parents"),
        *("router-port", "nat-addresses", "exclude-lb-vips-from-garp"),
    )
)


def physical_network(network: Document) -> str | None:
    return next(filter(None, (s["physical_network"] for s in stored.segments_of(network))), None)


def cidrs_of(port: Document, subnets: dict[str, Document]) -> list[str]:
    return [
        f"{ip['ip_address']}/{subnets[ip['subnet_id']]['cidr'].partition('/')[2]}"
        for ip in port["fixed_ips"]
        if ip["subnet_id"] in subnets
    ]


class Switches:
    def __init__(self, resources: Resources, settings: Settings) -> None:
        self._resources, self._settings = resources, settings
        known = resources.known_ports.values()
        self._router_ports = {
            each for router in resources.routers.values() for each in stored.ports_of_router(router)
        }
        self._floating = {
            each["port_id"]: each["floating_ip_address"]
            for _, each in sorted(resources.floating_ips.items())
        }
        self._tags = {s["port_id"]: s["segmentation_id"] for p in known for s in subports_of(p)}
        metadata_ips = {
            ip["subnet_id"]: ip["ip_address"]
            for port in filter(is_metadata, known)
            for ip in port["fixed_ips"]
        }
        self._dhcp = {
            subnet_id: row
            for subnet_id, subnet in resources.subnets.items()
            if (network := resources.networks.get(subnet["network_id"]))
            and (row := dhcp.subnet_row(subnet, network, metadata_ips.get(subnet_id), settings))
        }
        #: The options of each port whose address moves between others, as keepalived's does.
        self.virtual = _virtual_ports(resources.known_ports)

    def rows(self) -> Iterator[Row]:
        networks = self._resources.networks
        for network in networks.values():
            yield from self._network(network)
        yield from self._dhcp.values()
        for port in self._resources.ports.values():
            is_address = port["device_owner"] == constants.DEVICE_OWNER_FLOATING_IP
            if port["network_id"] in networks and not is_address:
                yield from self._port(port, networks[port["network_id"]])

    def _network(self, network: Document) -> Iterator[Row]:
        options, key = self._settings.ovn, switch_key(network["id"])
        segments, physical = stored.segments_of(network), physical_network(network)
        floods_arp = flag(options.broadcast_arps_to_all_routers)
        config = {
            "vlan-passthru": flag(network.get("vlan_transparent")),
            "fdb_age_threshold": str(options.fdb_age_threshold) if physical else None,
            "broadcast-arps-to-all-routers": floods_arp if network["router:external"] else None,
        }
        tags = {
            "neutron:network_name": network["name"],
            "neutron:mtu": str(network["mtu"]),
            "neutron:availability_zone_hints": "",
            "neutron:provnet-network-type": segments[0]["network_type"],
            _PHYSICAL_NETWORK: physical,
            REVISION: str(network["revision_number"]),
        }
        multicast = {"mcast_snoop": "false", "mcast_flood_unregistered": "false"}
        columns: dict[str, object] = {"name": key[1], "other_config": config, "external_ids": tags}
        yield Row(key, columns, defaults={"other_config": multicast})
        for segment in (each for each in segments if each["physical_network"]):
            name, tag = f"provnet-{segment['id']}", [*filter(None, [segment["segmentation_id"]])]
            columns = {
                "name": name,
                "type": "localnet",
                "addresses": ["unknown"],
                "tag_request": tag,
                "tag": tag,
                "options": {
                    "network_name": segment["physical_network"],
                    "localnet_learn_fdb": flag(options.localnet_learn_fdb),
                },
                "external_ids": {_PHYSICAL_NETWORK: segment["physical_network"]},
            }
            multicast = {"mcast_flood": "false", "mcast_flood_reports": "true"}
            yield Row((SWITCH_PORT, name), columns, [(key, "ports")], {}, {"options": multicast})

    def _port(self, port: Document, network: Document) -> Iterator[Row]:
        is_trusted = port["device_owner"].startswith("network:")
        is_secured = port.get("port_security_enabled", True) and not is_trusted
        parent = self._resources.known_ports.get(stored.parent_of(port) or "")
        tag = [self._tags[port["id"]]] if parent and port["id"] in self._tags else []
        port_type, options = self._type_and_options(port, parent or port)
        policy_id = port.get("qos_policy_id") or network.get("qos_policy_id")
        policy = None if is_trusted else self._resources.policies.get(policy_id or "")
        queue = qos.queue_options(policy if physical_network(network) else None)
        columns = {
            "name": port["id"],
            "type": port_type,
            "enabled": port["admin_state_up"] and (parent or port)["admin_state_up"],
            "addresses": _addresses(port, port_type, is_secured),
            "port_security": _port_security(port) if is_secured else [],
            "parent_name": [parent["id"]] if parent and tag else [],
            "tag_request": tag,
            "tag": tag,
            "options": _NO_OPTIONS | options | queue | {"hostname": dhcp.hostname(port)},
            "external_ids": self._external_ids(port, network, port_type),
        }
        row = Row((SWITCH_PORT, port["id"]), columns, [(switch_key(network["id"]), "ports")])
        if is_secured and self._settings.has_groups:
            names = [DROP_GROUP, *map(group_name, port.get("security_groups", ()))]
            row.holders += (((PORT_GROUP, name), "ports") for name in names)
        group = (CHASSIS_GROUP, name_of(network["id"]))
        row.references["ha_chassis_group"] = group if port_type == "external" else None
        for version in (4, 6):
            served = None if is_trusted else self._dhcp_row(port, version)
            row.references[f"dhcpv{version}_options"] = served.key if served else None
            yield from [served] if served else []
        yield row
        yield from self._names(port, network)
        owner = "neutron:port_id", port["id"]
        yield from qos.rows(policy, owner, port, is_queued=bool(queue["qos_min_rate"]))

    def _type_and_options(self, port: Document, device: Document) -> tuple[str, dict[str, str]]:
        """`device` is the port that is plugged: a subport's parent, or else the port itself."""
        if port["id"] in self._router_ports:
            options = {"router-port": f"lrp-{port['id']}"}
            if port["device_owner"] == constants.DEVICE_OWNER_ROUTER_GATEWAY:
                options |= {"nat-addresses": "router", "exclude-lb-vips-from-garp": "true"}
            return "router", options
        if port["device_owner"] in _LOCAL_OWNERS:
            return "localport", {}
        if is_external(port):
            return "external", {}
        if port["id"] in self.virtual:
            return "virtual", self.virtual[port["id"]]
        hosts = _hosts(device)
        options = {"requested-chassis": ",".join(hosts)} if hosts else {}
        strategy = self._settings.ovn.live_migration_activation_strategy
        if hosts[1:] and strategy and device["binding:vif_type"] != "vhostuser":
            options["activation-strategy"] = strategy
        return "", options

    def _external_ids(self, port: Document, network: Document, kind: str) -> dict[str, str | None]:
        is_up = port["status"] == constants.PORT_STATUS_ACTIVE
        return {
            "neutron:port_name": port["name"],
            "neutron:device_id": port["device_id"],
            "neutron:device_owner": port["device_owner"],
            "neutron:project_id": port["project_id"],
            "neutron:cidrs": " ".join(cidrs_of(port, self._resources.subnets)),
            "neutron:network_name": name_of(network["id"]),
            "neutron:security_group_ids": " ".join(port.get("security_groups", ())),
            "neutron:vnic_type": port["binding:vnic_type"],
            "neutron:port_capabilities": ";".join(filter(str.isprintable, capabilities_of(port))),
            "neutron:mtu": str(network["mtu"]) if kind == "localport" else "",
            "neutron:host_id": (port[HOST] or None) if is_up else None,
            "neutron:port_fip": self._floating.get(port["id"]),
            REVISION: str(port["revision_number"]),
        }

    def _dhcp_row(self, port: Document, version: int) -> Row | None:
        is_metal = port["binding:vnic_type"] == "baremetal"
        if is_metal and self._settings.ovn.disable_ovn_dhcp_for_baremetal_ports:
            return None
        served = [
            self._dhcp[ip["subnet_id"]]
            for ip in port["fixed_ips"]
            if ip["subnet_id"] in self._dhcp and (":" in ip["ip_address"]) == (version == 6)
        ]
        # A port has one row of each version, and only a stateful one gives an address.
        served.sort(key=lambda row: bool(row.columns["options"].get("dhcpv6_stateless")))
        return dhcp.port_row(port, version, served[0]) if served else None

    def _names(self, port: Document, network: Document) -> Iterator[Row]:
        addresses = [ip["ip_address"] for ip in port["fixed_ips"]]
        if not (port.get("dns_name") and addresses and self._settings.dns_domain):
            return
        domain = self._settings.dns_domain.lower()
        host = port["dns_name"].removesuffix(".").removesuffix(f".{domain}")
        domains = filter(None, (domain, network.get("dns_domain", "").removesuffix(".")))
        records = dict.fromkeys([host, *(f"{host}.{d}" for d in domains)], " ".join(addresses))
        records |= {ip_address(each).reverse_pointer: f"{host}.{domain}" for each in addresses}
        columns = {"records": records, "external_ids": {"neutron:port_id": port["id"]}}
        yield Row((DNS, port["id"]), columns, [(switch_key(network["id"]), "dns_records")])


def _hosts(port: Document) -> list[str]:
    """The port's host, and then those that it is moving to."""
    moving_to = [
        binding[HOST]
        for binding in stored.bindings_of(port)[1:]
        if binding["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES
    ]
    announced = port["binding:profile"].get("migrating_to")
    if isinstance(announced, str) and announced.isprintable() and port[HOST]:
        moving_to.append(announced)
    # A comma would make two hosts of one name.
    return [host.replace(",", " ") for host in dict.fromkeys([port[HOST], *moving_to]) if host]


def _own_addresses(port: Document) -> str:
    return " ".join([port["mac_address"], *(ip["ip_address"] for ip in port["fixed_ips"])])


def _addresses(port: Document, port_type: str, is_secured: bool) -> list[str]:
    if port_type == "router":
        return ["router"]
    if not is_secured:
        return [_own_addresses(port)] if port_type else [_own_addresses(port), "unknown"]
    macs = {pair["mac_address"] for pair in port["allowed_address_pairs"]}
    return [_own_addresses(port), *sorted(macs - {port["mac_address"]})]


def _port_security(port: Document) -> list[str]:
    own, others = _own_addresses(port), set()
    for pair in port["allowed_address_pairs"]:
        mac, address = pair["mac_address"], pair["ip_address"]
        if "/" in address:
            # With host bits, OVN would allow only that address.
            address = str(ip_network(address, strict=False))
        if mac == port["mac_address"]:
            own += f" {address}"
            continue
        others.add(f"{mac} {address}")
        if mac.startswith(_VRRP_MACS):
            others.add(f"VRRPv3 {port['mac_address']} {mac} {address}")
    return [own, *sorted(others)]


def _virtual_ports(ports: dict[str, Document]) -> dict[str, dict[str, str]]:
    parents: dict[tuple[str, str], set[str]] = defaultdict(set)
    for port in ports.values():
        for pair in port["allowed_address_pairs"]:
            parents[port["network_id"], bare(pair["ip_address"])].add(port["id"])
    found: dict[str, dict[str, str]] = {}
    for port in filter(may_be_virtual, ports.values() if parents else ()):
        for address in (ip["ip_address"] for ip in port["fixed_ips"]):
            if others := sorted(parents.get((port["network_id"], address), set()) - {port["id"]}):
                options = {"virtual-ip": address, "virtual-parents": ",".join(others)}
                found.setdefault(port["id"], options)
    return found
