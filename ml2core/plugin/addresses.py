"""Give ports their IP addresses.

A network has one pool of the addresses that are taken, held ones included. What is free is the
subnets' allocation pools less that, so pools can change at any time and cost nothing when large.
Addresses formed from MACs are too scattered for ranges: they enter the pool only while held.
"""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from ipaddress import IPv6Address, ip_address

import sqlalchemy as sa

from ml2core.api import (
    BadRequest,
    Conflict,
    Document,
    HTTPBadRequest,
    Index,
    InvalidInput,
    constants,
    parsers,
)
from ml2core.db import tables
from ml2core.engine.listing import split_pair
from ml2core.engine.write import Write

from .layouts import OFFSET, Layouts, Subnet, number_of, serves
from .subnet_rules import as_number, is_automatic, spell

#: `subnet_id` and `ip_address`; a request may give only one of them.
FixedIp = dict[str, str]
_Ranges = deque[tuple[int, int]]

#: These ports take the addresses that they are given, and no automatic ones.
ROUTER_OWNERS = (constants.DEVICE_OWNER_ROUTER_INTERFACE, constants.DEVICE_OWNER_FLOATING_IP)

INDEX = Index(tables.addresses.c.port_id, lambda port: port["fixed_ips"])

MAX_AUTOMATIC = 20_000


def _pool_name(network_id: str) -> str:
    return f"addresses/{network_id}"


def open_pools(write: Write, new_networks: Iterable[Document]) -> None:
    """Let the write that makes these networks put ports on them too."""
    write.tx.own_pools.update(_pool_name(each["id"]) for each in new_networks)


def _addresses(ips: Iterable[FixedIp]) -> set[str]:
    return {ip["ip_address"] for ip in ips if "ip_address" in ip}


def _eui64(mac: str) -> bytes:
    octets = bytes.fromhex(mac.replace(":", ""))
    return bytes([octets[0] ^ 2]) + octets[1:3] + b"\xff\xfe" + octets[3:]


def _automatic_ip(subnet: Document, mac: str) -> FixedIp:
    prefix = as_number(subnet["cidr"].partition("/")[0]).to_bytes(16)[:8]
    return {"subnet_id": subnet["id"], "ip_address": str(IPv6Address(prefix + _eui64(mac)))}


def check_automatic(ports: int, subnets: int) -> None:
    """Each port gets an address on each SLAAC subnet, so a small bulk can ask for millions."""
    if min(ports, subnets) > 1 and ports * subnets > MAX_AUTOMATIC:
        raise BadRequest(
            f"{ports} ports on {subnets} SLAAC or stateless subnets need more than "
            f"{MAX_AUTOMATIC} addresses, the limit for one request. Split the request."
        )


def with_automatic(port: Document, subnets: Iterable[Document]) -> Document:
    """The port with an address on each of these SLAAC and stateless subnets."""
    if port["device_owner"] in ROUTER_OWNERS:
        return dict(port)
    present = {ip["subnet_id"] for ip in port["fixed_ips"]}
    missing = (s for s in subnets if s["id"] not in present and serves(s, port["device_owner"]))
    gained = [_automatic_ip(subnet, port["mac_address"]) for subnet in missing]
    return port | {"fixed_ips": [*port["fixed_ips"], *gained]}


def taken_by_ports(connection: sa.Connection) -> Iterator[tuple[str, int, bool]]:
    """Each address's pool and number, and whether it must be in the pool, or only may."""
    ports, held = tables.ports.c, tables.addresses.c
    modes = tables.subnets.c["id", "ipv6_ra_mode", "ipv6_address_mode"]
    subnets = connection.execute(sa.select(*modes)).mappings()
    automatic = {each["id"] for each in subnets if is_automatic(dict(each))}
    query = sa.select(ports.network_id, ports.mac_address, held.subnet_id, held.ip_address)
    for row in connection.execute(query.where(ports.id == held.port_id)):
        formed = row.subnet_id in automatic and _is_formed_from(row.mac_address, row.ip_address)
        yield _pool_name(row.network_id), number_of(row.ip_address), not formed


def _is_formed_from(mac: str, address: str) -> bool:
    return ip_address(address).packed[8:] == _eui64(mac)


def free(write: Write, port: Document, kept: Sequence[FixedIp] = ()) -> None:
    """Give up the port's addresses, but for those that it keeps."""
    pool = _pool_name(port["network_id"])
    still = _addresses(kept)
    freed = [ip["ip_address"] for ip in port["fixed_ips"] if ip["ip_address"] not in still]
    for address in freed:
        if _is_formed_from(port["mac_address"], address):
            write.tx.pool(pool).take(number_of(address))
    if freed:
        write.free(port["id"], pool=pool, numbers=list(map(number_of, freed)))


def _in_use(ip: FixedIp) -> Conflict:
    return Conflict(
        f"IP address {ip['ip_address']} is already allocated in subnet {ip['subnet_id']}, or was "
        "freed and is held until a driver has received that change.",
        error_type="IpAddressAlreadyAllocated",
    )


def port_filter(values: Sequence[str]) -> sa.ColumnElement[bool]:
    """Values of one key are alternatives; different keys must hold for one address."""
    wanted, held = defaultdict(list), tables.addresses.c
    for key, value in (split_pair("fixed_ips", text) for text in values):
        wanted[key].append(value)
    holders = sa.select(held.port_id)
    for key, choices in wanted.items():
        if key == "ip_address":
            holders = holders.where(held.ip_address.in_([_normal_form(each) for each in choices]))
        elif key == "subnet_id":
            holders = holders.where(held.subnet_id.in_(choices))
        elif key == "ip_address_substr":
            parts = (held.ip_address.contains(each.lower(), autoescape=True) for each in choices)
            holders = holders.where(sa.or_(*parts))
        else:
            raise HTTPBadRequest(
                f"fixed_ips cannot be filtered by {key!r}; use ip_address, ip_address_substr or "
                "subnet_id."
            )
    return tables.ports.c.id.in_(holders)


def _normal_form(address: str) -> str:
    try:
        return parsers.ip_address(address)
    except ValueError:
        return address


def _dropping_full(ranges: _Ranges) -> Iterator[tuple[int, int]]:
    """A pool asks for the next range only if the last was full."""
    while ranges:
        yield ranges[0]
        ranges.popleft()


class Allocator:
    """Serves the ports of one request, whose networks are locked."""

    def __init__(self, write: Write, layouts: Layouts, networks: Iterable[Document]) -> None:
        self._write = write
        self._networks = layouts.of(write, networks)
        write.tx.load_pools(_pool_name(n) for n, each in self._networks.items() if each.subnets)
        # The ranges to choose from, but for those that this request has found to be full.
        self._left_in_subnet: dict[str, _Ranges] = {}
        self._left_for_owner: dict[tuple[str, str], list[_Ranges]] = {}

    def assign(self, ports: Sequence[Document], wanted: Sequence[list[FixedIp] | None]) -> None:
        """Set the `fixed_ips` of new ports. None asks for one address of each IP version."""
        check_automatic(
            len(ports), max((len(n.automatic) for n in self._networks.values()), default=0)
        )
        for port, ips in zip(ports, wanted, strict=True):
            for ip in ips or ():
                self._networks[port["network_id"]].check_served(port, ip)
        # Named addresses go first, or a free choice earlier in the request could take one.
        named = [
            ips and [self._take_named(port, ip, ()) for ip in ips]
            for port, ips in zip(ports, wanted, strict=True)
        ]
        for port, ips in zip(ports, named, strict=True):
            chosen = self._choose_subnets(port) if ips is None else self._fill(port, ips)
            port["fixed_ips"] = self._add_automatic(port, chosen, ())

    def reassign(self, old: Document, new: Document, wanted: list[FixedIp] | None) -> list[FixedIp]:
        """The addresses of a port whose `fixed_ips` or MAC were changed."""
        network, owned = self._networks[old["network_id"]], _addresses(old["fixed_ips"])
        present = {ip["subnet_id"] for ip in old["fixed_ips"]}
        for ip in wanted or ():
            if ip.get("ip_address") not in owned and ip.get("subnet_id") not in present:
                network.check_served(new, ip)
        formed = _addresses(
            _automatic_ip(subnet, old["mac_address"]) for subnet in network.automatic
        )
        # An address formed from the old MAC stands for whatever the new MAC gives.
        asked = [
            {"subnet_id": ip["subnet_id"]} if ip.get("ip_address") in formed else ip
            for ip in (
                self._with_subnet(new, ip)
                for ip in (old["fixed_ips"] if wanted is None else wanted)
            )
        ]
        ips = [self._take_named(new, ip, owned) for ip in asked]
        placed = formed | _addresses(ips)
        spare = [ip for ip in old["fixed_ips"] if ip["ip_address"] not in placed]
        for position, ip in enumerate(ips):
            same_subnet = (each for each in spare if each["subnet_id"] == ip["subnet_id"])
            if "ip_address" not in ip and (kept := next(same_subnet, None)):
                spare.remove(kept)
                ips[position] = kept
        ips = self._add_automatic(new, self._fill(new, ips), owned)
        free(self._write, old, ips)
        return ips

    def _subnet(self, port: Document, subnet_id: str) -> Subnet:
        if subnet := self._networks[port["network_id"]].subnets.get(subnet_id):
            return subnet
        self._write.require("subnet", subnet_id)
        raise InvalidInput(
            f"fixed_ips names subnet {subnet_id}, which is not on network {port['network_id']}."
        )

    def _with_subnet(self, port: Document, ip: FixedIp) -> FixedIp:
        address = ip.get("ip_address")
        if not self._networks[port["network_id"]].subnets:
            raise InvalidInput(f"fixed_ips needs a subnet on network {port['network_id']}.")
        if "subnet_id" in ip:
            subnet = self._subnet(port, ip["subnet_id"])
            if address is not None and not subnet.holds(address, port):
                raise BadRequest(
                    f"fixed_ips has {address}, which is no host of subnet {subnet.id}.",
                    error_type="InvalidIpForSubnet",
                )
            return ip
        if address is None:
            raise InvalidInput("Each entry of fixed_ips needs a subnet_id or an ip_address.")
        if holder := self._networks[port["network_id"]].holder(address, port):
            return {"subnet_id": holder.id, "ip_address": address}
        raise BadRequest(
            f"fixed_ips has {address}, which is no host of any subnet on the network.",
            error_type="InvalidIpForNetwork",
        )

    def _take_named(self, port: Document, ip: FixedIp, owned: Container[str]) -> FixedIp:
        ip = self._with_subnet(port, ip)
        if "ip_address" not in ip or ip["ip_address"] in owned:
            return ip
        subnet, address = self._subnet(port, ip["subnet_id"]), ip["ip_address"]
        if subnet.automatic and port["device_owner"] not in ROUTER_OWNERS:
            if ip == _automatic_ip(subnet.document, port["mac_address"]):
                return ip
            raise BadRequest(
                f"fixed_ips cannot name {address}: on subnet {subnet.id} a port's address "
                "follows from its MAC.",
                error_type="AllocationOnAutoAddressSubnet",
            )
        if not self._write.tx.pool(_pool_name(port["network_id"])).take(number_of(address)):
            raise _in_use(ip)
        return ip

    def _fill(self, port: Document, ips: Sequence[FixedIp]) -> list[FixedIp]:
        return [ip if "ip_address" in ip else self._choose_in(port, ip["subnet_id"]) for ip in ips]

    def _choose_in(self, port: Document, subnet_id: str) -> FixedIp:
        subnet = self._subnet(port, subnet_id)
        if subnet.automatic:
            return _automatic_ip(subnet.document, port["mac_address"])
        if subnet_id not in self._left_in_subnet:
            self._left_in_subnet[subnet_id] = deque(subnet.pools)
        return self._take_free(port, self._left_in_subnet[subnet_id])

    def _choose_subnets(self, port: Document) -> list[FixedIp]:
        if (key := (port["network_id"], port["device_owner"])) not in self._left_for_owner:
            choices = self._networks[port["network_id"]].choices(port)
            self._left_for_owner[key] = list(map(deque, choices))
        return [self._take_free(port, ranges) for ranges in self._left_for_owner[key]]

    def _take_free(self, port: Document, ranges: _Ranges) -> FixedIp:
        pool = self._write.tx.pool(_pool_name(port["network_id"]))
        if (number := pool.take_free(_dropping_full(ranges))) is not None:
            subnet = self._networks[port["network_id"]].around(number)
            assert subnet is not None
            address = spell(subnet.version, number - OFFSET[subnet.version])
            return {"subnet_id": subnet.id, "ip_address": address}
        raise Conflict(
            f"No more IP addresses available on network {port['network_id']}. Delete a port, "
            "widen the allocation_pools or add a subnet.",
            error_type="IpAddressGenerationFailure",
        )

    def _add_automatic(
        self, port: Document, ips: Sequence[FixedIp], owned: Container[str]
    ) -> list[FixedIp]:
        # Asking twice for an address on an automatic subnet gives the same one.
        distinct = list({ip["ip_address"]: ip for ip in ips}.values())
        automatic = self._networks[port["network_id"]].automatic
        if not automatic:
            return distinct
        complete = list(with_automatic(port | {"fixed_ips": distinct}, automatic)["fixed_ips"])
        # A router's port has just taken from the pool any address that it named.
        if port["device_owner"] not in ROUTER_OWNERS:
            pool = self._write.tx.pool(_pool_name(port["network_id"]))
            ids = {subnet["id"] for subnet in automatic}
            for ip in complete:
                if ip["subnet_id"] in ids and ip["ip_address"] not in owned:
                    number = number_of(ip["ip_address"])
                    if pool.count_taken([(number, number)]):
                        raise _in_use(ip)
        return complete
