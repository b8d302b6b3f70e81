"""The text of the files that dnsmasq reads."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_interface, ip_network

from ml2core.api.datapath import Address, Prefix

from .network import Network, Port, Subnet

LOG = logging.getLogger(__name__)

# dnsmasq would read the rest of a longer line as a line of its own.
_LONGEST_LINE = 1000
_LONGEST_VALUE = 255
_MOST_IPV6_ADDRESSES = 16
_ON_LINK = ip_address("0.0.0.0")
_EVERYWHERE = ip_network("0.0.0.0/0")

# A number or a name. Bare-metal services put a test for iPXE before it.
_OPTION_NAME = re.compile(
    r"(?P<test>tag:!?ipxe6?,)?(?:option6?:)?(?:(?P<number>[0-9]{1,5})|(?P<name>[a-z][a-z0-9_-]*))",
    re.IGNORECASE | re.ASCII,
)
_NUMBER_OR_OCTETS = re.compile(r"-?[0-9]{1,10}|[0-9a-fA-F]{1,2}(:[0-9a-fA-F]{1,2})+")
_DOMAIN = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_DOMAIN_LISTS = {4: ("119", "domain-search"), 6: ("24", "domain-search")}


def render(network: Network, routes: Mapping[str, Mapping[Prefix, Address]]) -> dict[str, str]:
    """By file name. `routes` has further ones for each subnet."""
    ports = sorted(network.ports.values(), key=lambda port: port.id)
    options = [f"option:mtu,{network.mtu}"]
    for subnet in network.subnets.values():
        own = _subnet_options(network, subnet, routes.get(subnet.id, {}))
        options += (f"tag:{subnet.id},{each}" for each in own)
    for port in ports:
        options += _port_options(port)
    lines = {
        "hosts": [line for port in ports for line in _hosts(network, port)],
        "names": [line for port in ports for line in _names(network, port)],
        "options": options,
    }
    return {
        name: "".join(f"{line}\n" for line in each if _fits(line)) for name, each in lines.items()
    }


def owners(hosts: str) -> set[tuple[str, str]]:
    """The addresses in the text of a hosts file, each with its MAC."""
    lines = (line.split(",") for line in hosts.splitlines())
    return {(word.strip("[]"), words[0]) for words in lines for word in words[2:-1]}


def _fits(line: str) -> bool:
    if not (fits := len(line.encode()) <= _LONGEST_LINE):
        LOG.warning("Too long for dnsmasq, and left out: %.100s", line)
    return fits


def _host_name(address: Address) -> str:
    return "host-" + re.sub("[.:]", "-", str(address))


def _own_name(network: Network, port: Port) -> str | None:
    """It is always qualified: dnsmasq would take a bare `ignore` or `12h` for a setting."""
    if not (port.name and network.has_names and network.domain):
        return None
    return port.name[:-1] if port.name.endswith(".") else f"{port.name}.{network.domain}"


def _names(network: Network, port: Port) -> Iterator[str]:
    if name := _own_name(network, port):
        for _, address in port.addresses:
            yield f"{address} {name} {name.removesuffix(f'.{network.domain}')}"
        return
    for _, address in network.served(port):
        name = _host_name(address)
        yield f"{address} {name}.{network.domain} {name}" if network.domain else f"{address} {name}"


def _hosts(network: Network, port: Port) -> Iterator[str]:
    def line(protocol: str, spelt: str, first: Address) -> str:
        return f"{port.mac},tag:{protocol},{spelt},{_own_name(network, port) or _host_name(first)}"

    served = [address for _, address in network.served(port)]
    if ipv4 := [address for address in served if address.version == 4]:
        yield line("!dhcpv6", str(ipv4[0]), ipv4[0])
    if ipv6 := [address for address in served if address.version == 6][:_MOST_IPV6_ADDRESSES]:
        yield line("dhcpv6", ",".join(f"[{address}]" for address in ipv6), ipv6[0])


def _subnet_options(
    network: Network, subnet: Subnet, more: Mapping[Prefix, Address]
) -> Iterator[str]:
    """An option with no value is not sent. With no line, dnsmasq names itself."""
    servers = [address for address in subnet.nameservers if not address.is_unspecified]
    if subnet.prefix.version == 6:
        if subnet.nameservers:
            yield _listing("option6:dns-server", [f"[{a}]" for a in servers if a.version == 6])
        return
    if subnet.nameservers:
        yield _listing("option:dns-server", [a for a in servers if a.version == 4])
    routes = {**more, **dict(subnet.routes)}
    gateway = routes.pop(_EVERYWHERE, None) or subnet.gateway
    yield _listing("option:router", [gateway] if gateway else [])
    neighbours = (each.prefix for each in network.subnets.values() if each is not subnet)
    direct: list[Prefix] = [prefix for prefix in neighbours if prefix.version == 4]
    if gateway and gateway not in subnet.prefix:
        direct.insert(0, ip_network(gateway))
    # An option holds 28 routes, and a client needs a route before it can use it for another.
    spare = direct[: max(27 - len(routes), 0)]
    routes = dict.fromkeys(spare, _ON_LINK) | routes
    if routes:
        # A client that gets routes ignores the router option.
        routes |= {_EVERYWHERE: gateway} if gateway else {}
        for name in ("option:classless-static-route", "249"):
            yield _listing(name, [each for route in routes.items() for each in route])


def _listing(option: str, values: Sequence[object]) -> str:
    return ",".join(map(str, (option, *values)))


def _port_options(port: Port) -> Iterator[str]:
    for version, name, value in port.options:
        try:
            yield f"tag:{port.id},{_extra_option(version, name, value)}"
        except ValueError as error:
            LOG.warning("Port %s does not get its DHCP option %r: %s", port.id, name, error)


def _extra_option(version: int, name: str, value: str) -> str:
    match = _OPTION_NAME.fullmatch(name)
    if not match or not 0 < int(match["number"] or 1) < (256 if version == 4 else 65536):
        raise ValueError("it is neither an option's name nor its number")
    option = (match["name"] or str(int(match["number"]))).lower()
    family = "option6:" if version == 6 else "option:" if match["name"] else ""
    start = f"{(match['test'] or '').lower()}{family}{option}"
    if not value.strip():
        return start
    items = [item.strip() for item in value.split(",")]
    if option in _DOMAIN_LISTS[version]:
        if not all(map(_DOMAIN.fullmatch, items)):
            raise ValueError("its value is not a list of domains")
        return _listing(start, items)
    if None not in (data := [_as_data(version, item) for item in items]):
        return _listing(start, data)
    return f"{start},{_quoted(value)}"


def _as_data(version: int, item: str) -> str | None:
    """An address, a prefix, a number or octets, which dnsmasq encodes as the option needs."""
    bare = item.removeprefix("[").removesuffix("]")
    try:
        if "%" not in bare and ip_interface(bare).version == version:
            return bare if version == 4 else f"[{bare}]"
    except ValueError:
        pass
    return item if _NUMBER_OR_OCTETS.fullmatch(item) else None


def _quoted(value: str) -> str:
    if len(value.encode()) > _LONGEST_VALUE:
        raise ValueError(f"its value is longer than {_LONGEST_VALUE} bytes")
    # Between quotes dnsmasq uses control characters to stand for others.
    if re.search(r"[\x00-\x08\x0a-\x1f]", value):
        raise ValueError("its value has a control character")
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
