"""OVN's own DHCP. northd pastes each option into a flow, so a user's value is parsed first."""

import contextlib
import json
import re
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network, IPv6Address

from ml2core.api import Document, parsers

from ..options import Settings
from ..rows import DHCP, REVISION, Row

_ROUTES = "classless_static_route"
_NOT_GLOBAL = (
    *("server_id", "server_mac", "lease_time", "mtu"),
    *("router", "dns_server", _ROUTES, "dhcpv6_stateless"),
)


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _words(value: str) -> list[str]:
    return re.findall(r"[^\s,{}\[\]]+", value)


def _text(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
    return json.dumps(value[1:-1] if is_quoted else value, ensure_ascii=False)


def _addresses(parse: Callable[[str], object]) -> Callable[[str], str]:
    def spell(value: str) -> str:
        first, *more = (parse(parsers.ip_address(word)) for word in _words(value))
        return _braced([first, *more]) if more else str(first)

    return spell


def _number(bits: int) -> Callable[[str], str]:
    return lambda value: str(parsers.integer(0, 2**bits - 1)(value))


def _routes(value: str) -> str:
    first, *more = _words(value)
    pairs = zip([first, *more[1::2]], more[::2], strict=True)
    return _braced(f"{IPv4Network(to, strict=False)},{IPv4Address(via)}" for to, via in pairs)


_V4, _V6 = _addresses(IPv4Address), _addresses(IPv6Address)
#: OVN's name of an option, how its value is written, and the names that clients give it.
_OPTIONS: dict[int, list[tuple[str, Callable[[str], str], str]]] = {
    4: [
        ("netmask", _V4, "netmask 1"),
        ("router", _V4, "router 3"),
        ("dns_server", _V4, "dns-server 6"),
        ("log_server", _V4, "log-server 7"),
        ("lpr_server", _V4, "lpr-server 9"),
        ("domain_name", _text, "domain-name 15"),
        ("swap_server", _V4, "swap-server 16"),
        ("ip_forward_enable", _number(1), "ip-forward-enable 19"),
        ("policy_filter", _V4, "policy-filter 21"),
        ("default_ttl", _number(8), "default-ttl 23"),
        ("mtu", _number(16), "mtu 26"),
        ("router_discovery", _number(1), "router-discovery 31"),
        ("router_solicitation", _V4, "router-solicitation 32"),
        ("arp_cache_timeout", _number(32), "arp-timeout 35"),
        ("ethernet_encap", _number(1), "ethernet-encap 36"),
        ("tcp_ttl", _number(8), "tcp-ttl 37"),
        ("tcp_keepalive_interval", _number(32), "tcp-keepalive 38"),
        ("nis_server", _V4, "nis-server 41"),
        ("ntp_server", _V4, "ntp-server 42"),
        ("lease_time", _number(32), "lease-time 51"),
        ("server_id", lambda value: str(IPv4Address(value)), "server-id 54"),
        ("T1", _number(32), "T1 58"),
        ("T2", _number(32), "T2 59"),
        ("tftp_server", _text, "tftp-server 66"),
        ("bootfile_name", _text, "bootfile-name 67 tag:ipxe,bootfile-name tag:ipxe,67"),
        ("bootfile_name_alt", _text, "bootfile-name-alt tag:!ipxe,bootfile-name tag:!ipxe,67"),
        ("domain_search_list", _text, "domain-search 119"),
        (_ROUTES, _routes, "classless-static-route 121"),
        ("tftp_server_address", _V4, "tftp-server-address 150"),
        ("path_prefix", _text, "path-prefix 210"),
        ("ms_classless_static_route", _routes, "ms-classless-static-route 249"),
        ("wpad", _text, "wpad 252"),
        ("next_server", lambda value: str(IPv4Address(value)), "server-ip-address 255"),
    ],
    6: [
        ("server_id", parsers.mac_address, "server-id 2"),
        ("ia_addr", _V6, "ia-addr 5"),
        ("dns_server", _V6, "dns-server 23"),
        ("domain_search", _text, "domain-search 24"),
        ("bootfile_name", _text, "bootfile-name 59 tag:ipxe6,bootfile-name tag:ipxe6,59"),
        ("bootfile_name_alt", _text, "tag:!ipxe6,bootfile-name tag:!ipxe6,59"),
    ],
}


def subnet_row(
    subnet: Document, network: Document, metadata_ip: str | None, settings: Settings
) -> Row | None:
    if not subnet["enable_dhcp"] or subnet["ipv6_address_mode"] == "slaac":
        return None
    version = subnet["ip_version"]
    if version == 4:
        options = _ipv4_options(subnet, network, metadata_ip, settings)
    else:
        is_stateless = subnet["ipv6_address_mode"] == "dhcpv6-stateless"
        options = {"dhcpv6_stateless": "true" if is_stateless else None}
    servers = subnet["dns_nameservers"] or settings.dns_servers
    # An address of zeros is how a subnet asks for none.
    servers = [s for s in servers if (":" in s) == (version == 6) and s not in ("0.0.0.0", "::")]
    options["dns_server"] = _braced(servers) if servers else None
    for name, value in settings.ovn[f"ovn_dhcp{version}_global_options"].items():
        if name not in _NOT_GLOBAL:
            options[name] = _global_value(version, name, value) if value else None
    tags = {
        "subnet_id": subnet["id"],
        "neutron:network_id": network["id"],
        REVISION: str(subnet["revision_number"]),
    }
    # Guests know their server by its MAC, so one that Neutron drew is kept.
    server = {"server_mac" if version == 4 else "server_id": _mac(subnet, settings.base_mac)}
    columns = {"cidr": subnet["cidr"], "options": options, "external_ids": tags}
    return Row((DHCP, subnet["id"], ""), columns, defaults={"options": server})


def _global_value(version: int, name: str, value: str) -> str:
    """Text gets its quotes, without which OVN would serve no subnet at all."""
    if any(each == name and spell is _text for each, spell, _ in _OPTIONS[version]):
        return _text(value.replace(";", ",") if "search" in name else value)
    return _braced(value.split(";")) if ";" in value else value


def _ipv4_options(
    subnet: Document, network: Document, metadata_ip: str | None, settings: Settings
) -> dict[str, str | None]:
    gateway = subnet["gateway_ip"]
    routes = [(route["destination"], route["nexthop"]) for route in subnet["host_routes"]]
    if metadata_ip and settings.metadata_addresses:
        routes.insert(0, (f"{settings.metadata_addresses[4]}/32", metadata_ip))
    # A client that gets routes ignores the option `router`.
    if routes and gateway and "0.0.0.0/0" not in dict(routes):
        routes.append(("0.0.0.0/0", gateway))
    return {
        "server_id": gateway or metadata_ip or subnet["cidr"].partition("/")[0],
        "lease_time": str(settings.ovn.dhcp_default_lease_time),
        "mtu": str(network["mtu"]),
        "router": gateway,
        "domain_name": _text(settings.dns_domain) if settings.dns_domain else None,
        _ROUTES: _braced(map(",".join, routes)) if routes else None,
    }


def _mac(subnet: Document, base_mac: str) -> str:
    drawn = uuid.uuid5(uuid.NAMESPACE_OID, subnet["id"]).bytes[:3]
    return f"{base_mac[:8].lower()}:{drawn.hex(':')}"


def hostname(port: Document) -> str | None:
    """As an option of the switch port, so it needs no DHCP row of its own."""
    return _text(name.partition(".")[0]) if (name := port.get("dns_name")) else None


def port_row(port: Document, version: int, of_subnet: Row) -> Row | None:
    """The subnet's row, or a copy with the port's own options, or None if it wants no DHCP."""
    given = {
        each["opt_name"]: each["opt_value"]
        for each in port["extra_dhcp_opts"]
        if each["ip_version"] == version
    }
    if given.get("dhcp_disabled", "").lower() == "true":
        return None
    if not given:
        return of_subnet
    inherited = of_subnet.columns["options"]
    own: dict[str, str | None] = {}
    for name, spell, known_as in _OPTIONS[version]:
        for value in (given[each] for each in known_as.split() if each in given):
            # OVN would serve the port nothing at all if one value were malformed.
            with contextlib.suppress(ValueError):
                own[name] = spell(value) if value.strip() else None
    if not own:
        return of_subnet
    if (routes := own.get(_ROUTES)) and inherited[_ROUTES]:
        own[_ROUTES] = f"{inherited[_ROUTES][:-1]}, {routes[1:]}"
    tags = of_subnet.columns["external_ids"] | {"port_id": port["id"]}
    columns = of_subnet.columns | {"options": inherited | own, "external_ids": tags}
    return replace(of_subnet, key=(*of_subnet.key[:2], port["id"]), columns=columns)
