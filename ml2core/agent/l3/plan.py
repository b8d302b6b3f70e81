"""What a router's namespace should hold. Only parsed addresses and ids get into it."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address, ip_interface, ip_network

from ml2core.api import ResourceDict, parsers
from ml2core.api.datapath import Prefix

from ..namespace import Address

INTERFACE, GATEWAY = "qr-", "qg-"

# The kernel's own routes come first, at 0 and 256. A user's default route beats the gateway's.
_EXTRA, _ON_LINK, _DEFAULT = 300, 400, 500
_RA_MODES = {"slaac": "ra-only", "dhcpv6-stateless": "ra-stateless"}


def device_name(router: ResourceDict, port_id: str) -> str:
    is_gateway = router["gw_port"] and router["gw_port"]["id"] == port_id
    return (GATEWAY if is_gateway else INTERFACE) + parsers.identifier(port_id)[:11]


@dataclass(frozen=True)
class Link:
    port: ResourceDict
    name: str
    addresses: tuple[Address, ...]


class Plan:
    def __init__(self, router: ResourceDict) -> None:
        self._router = router
        #: The fixed address behind each floating one.
        self.floating = {
            IPv4Address(each["floating_ip_address"]): IPv4Address(each["fixed_ip_address"])
            for each in (router["_floatingips"] if router["gw_port"] else ())
        }
        #: An extension translates the ports of these.
        self._forwarding = [
            IPv4Address(each["floating_ip_address"]) for each in router.get("_pf_floatingips", ())
        ]
        borrowed = [*self.floating, *self._forwarding]
        self.interfaces = [self._link(port) for port in router["_interfaces"]]
        self.gateway = self._link(router["gw_port"], borrowed) if router["gw_port"] else None
        self.links = [*self.interfaces, *filter(None, [self.gateway])]
        own = self.gateway.addresses if self.gateway else ()
        self._outer = next((a.ip for a in own if a.version == 4 and a.ip not in borrowed), None)
        self._has_snat = self._outer and (router["external_gateway_info"] or {}).get("enable_snat")

    def translations(self) -> set[tuple[str, str]]:
        """Each outer address that is translated, with what it stands for."""
        pairs = {(str(outer), str(inner)) for outer, inner in self.floating.items()}
        pairs |= {(str(outer), "ports") for outer in self._forwarding}
        return pairs | ({(str(self._outer), "all")} if self._has_snat else set())

    def routes(self, links: Collection[Link]) -> dict[tuple[Prefix, int], list[object]]:
        """For these links: the words that follow each destination and metric."""
        routes: dict[tuple[Prefix, int], list[object]] = defaultdict(list)
        for route in self._router["routes"]:
            nexthop = ip_address(route["nexthop"])
            if near := [k for k in links if any(nexthop in a.network for a in k.addresses)]:
                hop = ["nexthop", "via", nexthop, "dev", near[0].name]
                routes[ip_network(route["destination"]), _EXTRA] += hop
        if self.gateway and self.gateway in links:
            port, device = self.gateway.port, ["dev", self.gateway.name]
            for subnet in port["extra_subnets"]:
                routes[ip_network(subnet["cidr"]), _ON_LINK] = [*device]
            for subnet in filter(lambda each: each["gateway_ip"], port["subnets"]):
                via = ip_address(subnet["gateway_ip"])
                if all(via != own.ip for own in self.gateway.addresses):
                    anywhere = ip_network("0.0.0.0/0" if via.version == 4 else "::/0")
                    routes.setdefault((anywhere, _DEFAULT), ["via", via, *device, "onlink"])
        return routes

    def ruleset(self) -> str:
        inward, outward, forward = [], [], []
        if self.gateway:
            out = f'oifname "{self.gateway.name}"'
            # A VM that calls a floating IP must get its answer through the router too.
            hairpin = f'iifname != "{self.gateway.name}" ct status dnat'
            if self.floating:
                to_fixed = ", ".join(f"{a} : {b}" for a, b in sorted(self.floating.items()))
                to_floating = ", ".join(f"{b} : {a}" for a, b in sorted(self.floating.items()))
                inward.append(f"dnat ip to ip daddr map {{ {to_fixed} }}")
                outward += [
                    f"{m} snat ip to ip saddr map {{ {to_floating} }}" for m in (out, hairpin)
                ]
            if self._outer:
                matches = (out, hairpin) if self._has_snat else (hairpin,)
                outward += [f"{m} meta nfproto ipv4 snat ip to {self._outer}" for m in matches]
            if self._has_snat:
                # These are not translated, and would leave with a private address.
                forward.append(f"{out} meta nfproto ipv4 ct state invalid drop")
        # This has every connection tracked from its start, for a firewall that may come later.
        forward.append("ct state new accept")
        chains = {
            ("nat", "prerouting", "dstnat"): inward,
            ("nat", "postrouting", "srcnat"): outward,
            ("filter", "forward", "filter"): forward,
            # dnsmasq is here only to advertise. DHCPv6 is the DHCP agent's to answer.
            ("filter", "input", "filter"): ["meta nfproto ipv6 udp dport 547 drop"],
        }
        return "\n".join(
            f"chain {hook} {{\ntype {kind} hook {hook} priority {priority}; policy accept;\n"
            + "".join(f"{rule}\n" for rule in rules)
            + "}"
            for (kind, hook, priority), rules in chains.items()
        )

    def advertising(self) -> list[str]:
        """dnsmasq's arguments for IPv6 router advertisements; none if no subnet needs them."""
        options = [option for link in self.interfaces for option in _advertising(link)]
        fixed = [f"--conf-file={os.devnull}", "--port=0", "--leasefile-ro", "--user=nobody"]
        return [*fixed, "--enable-ra", "--quiet-ra", *options] if options else []

    def _link(self, port: ResourceDict, more: Collection[IPv4Address] = ()) -> Link:
        lengths = {subnet["id"]: ip_network(subnet["cidr"]).prefixlen for subnet in port["subnets"]}
        addresses = [
            ip_interface((parsers.ip_address(ip["ip_address"]), lengths[ip["subnet_id"]]))
            for ip in port["fixed_ips"]
            if ip["subnet_id"] in lengths
        ]
        name = device_name(self._router, port["id"])
        return Link(port, name, (*addresses, *map(ip_interface, more)))


def _advertising(link: Link) -> Iterator[str]:
    for subnet in link.port["subnets"]:
        prefix, tag = ip_network(subnet["cidr"]), parsers.identifier(subnet["id"])
        # A subnet has no ipv6_ra_mode without DHCP, and dnsmasq serves no prefix wider than /64.
        if prefix.version == 6 and subnet["enable_dhcp"] and prefix.prefixlen >= 64:
            mode = _RA_MODES.get(subnet["ipv6_ra_mode"], "static")
            yield f"--interface={link.name}"
            yield f"--ra-param={link.name},mtu:{int(link.port['mtu'])},60,1800"
            yield f"--dhcp-range=set:{tag},{prefix.network_address},{mode},{prefix.prefixlen}"
            servers = [a for a in map(ip_address, subnet["dns_nameservers"]) if a.version == 6]
            if servers:
                listed = ",".join(f"[{parsers.ip_address(str(each))}]" for each in servers)
                yield f"--dhcp-option=tag:{tag},option6:dns-server,{listed}"
