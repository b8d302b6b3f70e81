"""A network's subnets, arranged for choosing addresses, and remembered until they change."""

import bisect
import functools
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import ip_network
from operator import attrgetter

from ml2core.api import BadRequest, Change, Conflict, Document, constants
from ml2core.engine.write import Write

from .subnet_rules import as_number, host_range, is_automatic

#: Keeps IPv6 addresses apart from IPv4 ones in a network's pool.
OFFSET = {4: 0, 6: 2**32}

#: A key of a network's document, replaced when an update of a subnet outdates its layout.
_STAMP = "_layout"
_CHANGEABLE = ("allocation_pools", "enable_dhcp", "service_types")
_NETWORKS_REMEMBERED = 2000

#: They serve a subnet that has DHCP, whatever its `service_types`.
_SERVER_OWNERS = (constants.DEVICE_OWNER_DHCP, "network:distributed")


def number_of(address: str) -> int:
    return as_number(address) + OFFSET[6 if ":" in address else 4]


def serves(subnet: Document, owner: str) -> bool:
    kept_for = subnet["service_types"]
    is_server = owner in _SERVER_OWNERS and subnet["enable_dhcp"]
    return not kept_for or owner in kept_for or is_server


class Subnet:
    """What addresses depend on, with the numbers parsed."""

    def __init__(self, document: Document) -> None:
        self.document = {k: document[k] for k in ("id", "cidr", "enable_dhcp", "service_types")}
        self.id: str = document["id"]
        self.version: int = document["ip_version"]
        self.automatic = is_automatic(document)
        prefix = ip_network(document["cidr"])
        #: The first and last number that a port may have.
        self.first, self.last = (n + OFFSET[self.version] for n in host_range(prefix))
        #: An IPv6 prefix's own address is no host, but it is the gateway by default.
        self.anycast = self.first - 1 if self.version == 6 and prefix.prefixlen < 127 else None
        self.pools = [
            (number_of(p["start"]), number_of(p["end"])) for p in document["allocation_pools"]
        ]

    def holds(self, address: str, port: Document) -> bool:
        number, owner = number_of(address), port["device_owner"]
        if number == self.anycast:
            return not owner or owner.startswith("network:router")
        return self.first <= number <= self.last


class Layout:
    """No address needs a search through all the subnets. Threads share it, so it never changes."""

    def __init__(self, subnets: Iterable[Document]) -> None:
        self.subnets = {document["id"]: Subnet(document) for document in subnets}
        self.automatic = [s.document for s in self.subnets.values() if s.automatic]
        self._in_order = sorted(self.subnets.values(), key=attrgetter("last"))
        # By device_owner and IP version, the subnets' allocation pools in the order of their use.
        kept: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
        others: dict[tuple[bool, int], list[tuple[int, int]]] = defaultdict(list)
        for subnet in (each for each in self.subnets.values() if not each.automatic):
            for owner in subnet.document["service_types"]:
                kept[owner, subnet.version] += subnet.pools
            if not subnet.document["service_types"]:
                others[False, subnet.version] += subnet.pools
            if serves(subnet.document, constants.DEVICE_OWNER_DHCP):
                others[True, subnet.version] += subnet.pools
        self._kept, self._others = dict(kept), dict(others)

    def around(self, number: int) -> Subnet | None:
        """The only subnet that could have this number."""
        at = bisect.bisect_left(self._in_order, number, key=attrgetter("last"))
        return self._in_order[at] if at < len(self._in_order) else None

    def holder(self, address: str, port: Document) -> Subnet | None:
        subnet = self.around(number_of(address))
        return subnet if subnet and subnet.holds(address, port) else None

    def choices(self, port: Document) -> list[list[tuple[int, int]]]:
        """For each IP version, the ranges to choose from. Those kept for its kind come first."""
        owner = port["device_owner"]
        is_server = owner in _SERVER_OWNERS
        found = [
            self._kept.get((owner, version), []) + self._others.get((is_server, version), [])
            for version in (4, 6)
            if (owner, version) in self._kept or (is_server, version) in self._others
        ]
        if not found and len(self.automatic) < len(self.subnets):
            raise Conflict(
                f"No subnet of network {port['network_id']} has service_types that admit the "
                f"device_owner {owner!r}.",
                error_type="IpAddressGenerationFailureNoMatchingSubnet",
            )
        return found

    def check_served(self, port: Document, ip: Mapping[str, str]) -> None:
        """Naming a subnet or an address is no way round the subnet's `service_types`."""
        named = self.subnets.get(ip.get("subnet_id", ""))
        subnet = named or ("ip_address" in ip and self.holder(ip["ip_address"], port))
        if subnet and not serves(subnet.document, port["device_owner"]):
            self.choices(port)
            raise BadRequest(
                f"fixed_ips cannot use subnet {subnet.id}: its service_types do not admit the "
                f"device_owner {port['device_owner']!r}.",
                error_type="InvalidInput" if named else "InvalidIpForNetwork",
            )


class _Memory:
    #: The network's stamp and subnets, and the layout that they stand for.
    last: tuple[object, Layout] | None = None


class Layouts:
    """A cache that saves a port's write from reading subnets.

    The network's document, which that write has just read under its lock, tells whether what is
    remembered still holds. So it does not matter which server has changed a subnet.
    """

    def __init__(self) -> None:
        self._memory_of = functools.lru_cache(_NETWORKS_REMEMBERED)(lambda network_id: _Memory())

    def of(self, write: Write, networks: Iterable[Document]) -> dict[str, Layout]:
        # A subnet's precommit hook may make a port before the network has its new stamp.
        is_changing = any(change.kind == "subnet" for change in write.changes)
        found, unknown = {}, []
        for network in networks:
            last = self._memory_of(network["id"]).last
            if last and last[0] == _edition(network) and not is_changing:
                found[network["id"]] = last[1]
            else:
                unknown.append(network)
        subnets = write.get("subnet", (each for network in unknown for each in network["subnets"]))
        for network in unknown:
            found[network["id"]] = layout = Layout(subnets[each] for each in network["subnets"])
            # Only what was committed may be remembered.
            write.afterwards(functools.partial(self._remember, network, layout))
        return found

    def _remember(self, network: Document, layout: Layout) -> None:
        self._memory_of(network["id"]).last = _edition(network), layout


def _edition(network: Document) -> object:
    return network.get(_STAMP), network["subnets"]


def outdate(write: Write, subnets: Sequence[Change]) -> None:
    """Tell every server of these updates. A create or a delete shows in the network's list."""
    altered = {each.current["network_id"] for each in subnets if each.alters(*_CHANGEABLE)}
    for network in write.get("network", altered).values():
        write.amend("network", network | {_STAMP: uuid.uuid4().hex})
