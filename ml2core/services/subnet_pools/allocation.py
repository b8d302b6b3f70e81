"""Give new subnets their prefixes from a pool, under the pool's lock.

A pool's document keeps what it has allocated in `_taken`, as sorted ranges of addresses that never
touch. So the cost of a subnet follows the pool's gaps, and not the number of its subnets.
"""

import bisect
from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_network
from operator import itemgetter

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    BadRequest,
    Conflict,
    Document,
    Edit,
    InvalidInput,
    Reference,
    Request,
    ResourceExtension,
    Store,
    Write,
    parsers,
    stored,
)

from .pools import Pools
from .spans import BITS, Span, as_cidr, as_prefixes, span_of, spell


class PooledSubnets(ResourceExtension):
    name = "subnet"
    references = (Reference("subnetpool_id", Pools.name, lock="exclusive"),)
    attributes = (
        Attribute(
            "subnetpool_id", parsers.optional(parsers.identifier), default=None, allow_put=False
        ),
        Attribute("prefixlen", parsers.integer(0, 128), allow_put=False, stored=False),
        Attribute("use_default_subnetpool", parsers.boolean, allow_put=False, stored=False),
    )

    def before_create(self, write: Write, requests: Sequence[Request]) -> None:
        """Set the `cidr` and `subnetpool_id` of each request that draws on a pool."""
        ledgers: dict[str, _Ledger] = {}
        # Named prefixes go first, or a free choice earlier in the request could take one of them.
        for request in sorted(requests, key=lambda r: not (r.get("cidr") or r.get("gateway_ip"))):
            if request.get("cidr") and "prefixlen" in request:
                raise BadRequest("Give either cidr or prefixlen, not both.")
            if request.get("use_default_subnetpool"):
                if request.get("subnetpool_id"):
                    raise BadRequest(
                        "Give either subnetpool_id or use_default_subnetpool, not both."
                    )
                pools, visible = Pools.table.c, self.core.store.visible(Pools.name, write.context)
                found = write.find(
                    Pools.name, pools.is_default, pools.ip_version == request["ip_version"], visible
                )
                if not found:
                    raise BadRequest(f"IPv{request['ip_version']} has no default subnet pool.")
                request["subnetpool_id"] = found[0]["id"]
            if pool_id := request.get("subnetpool_id"):
                if pool_id not in ledgers:
                    ledgers[pool_id] = _Ledger(
                        self.core.store, write, write.lock_one(Pools.name, pool_id)
                    )
                project_id = request.get("project_id") or write.context.project_id or ""
                request["cidr"] = ledgers[pool_id].take(request, project_id)
        _check_one_pool_a_network(write, requests)
        for ledger in ledgers.values():
            ledger.save()

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """Return the prefixes of deleted subnets to their pools."""
        gone = [e.original for e in edits if e.original and not e.document]
        drawn = [subnet for subnet in gone if subnet["subnetpool_id"]]
        for pool in write.lock(Pools.name, (subnet["subnetpool_id"] for subnet in drawn)).values():
            ledger = _Ledger(self.core.store, write, pool)
            for subnet in drawn:
                if subnet["subnetpool_id"] == pool["id"]:
                    ledger.give_back(subnet["cidr"])
            ledger.save()


def _check_one_pool_a_network(write: Write, requests: Sequence[Request]) -> None:
    networks = write.get("network", (request["network_id"] for request in requests))
    # The present subnets keep the rule, so one of each IP version speaks for the others.
    lists = [network["subnets"] for network in networks.values()]
    present = write.get("subnet", (each for ids in lists for each in ids[:5] + ids[-5:]))
    spoken_for = {(each["network_id"], each["ip_version"]) for each in present.values()}
    rest = {
        n for each in requests if (n := each["network_id"], each["ip_version"]) not in spoken_for
    }
    present |= write.get("subnet", (each for n in rest for each in networks[n]["subnets"]))
    chosen: dict[tuple[str, int], str | None] = {}
    for subnet in (*present.values(), *requests):
        key, pool_id = (subnet["network_id"], subnet["ip_version"]), subnet.get("subnetpool_id")
        if chosen.setdefault(key, pool_id) != pool_id and subnet.get("cidr"):
            raise BadRequest(
                f"The IPv{key[1]} subnets of one network must have the same subnetpool_id.",
                error_type="NetworkSubnetPoolAffinityError",
            )


class _Ledger:
    """What one pool has allocated."""

    def __init__(self, store: Store, write: Write, pool: Document) -> None:
        self._subnets = store.columns("subnet")
        self._write, self._pool, self._version = write, pool, pool["ip_version"]
        self._room = list(map(span_of, pool["prefixes"]))
        self._taken: list[list[int]] = list(pool["_taken"])
        #: The size and start of each free prefix, sorted. It is made at the first free choice.
        self._free: list[tuple[int, int]] | None = None
        #: Addresses by project, for those whose quota has been checked.
        self._used: dict[str, int] = {}

    def save(self) -> None:
        self._write.amend(Pools.name, self._pool | {"_taken": self._taken})

    def take(self, request: Request, project_id: str) -> str:
        if request["ip_version"] != self._version:
            raise BadRequest(f"ip_version must be {self._version}, like the subnet pool's.")
        named = ip_network(request["cidr"]) if request.get("cidr") else None
        if named and named.version != self._version:
            raise InvalidInput(f"cidr {named} does not match the ip_version.")
        if named is None and request.get("allocation_pools"):
            raise BadRequest("allocation_pools needs a cidr.")
        automatic = stored.is_automatic({"ipv6_ra_mode": None, "ipv6_address_mode": None} | request)
        usual = 64 if automatic else int(self._pool["default_prefixlen"])
        length = named.prefixlen if named else request.get("prefixlen", usual)
        self._check_length(length)
        size = 2 ** (BITS[self._version] - length)
        self._charge_quota(project_id, size)
        if named is None and (gateway := request.get("gateway_ip")):
            if ip_address(gateway).version != self._version:
                raise InvalidInput(f"gateway_ip {gateway} does not match the ip_version.")
            named = ip_network((gateway, length), strict=False)
        if (start := self._if_free(str(named)) if named else self._best_fit(size)) is None:
            raise Conflict(
                f"Subnet pool {self._pool['id']} has no room for {named or f'a /{length}'}.",
                error_type="SubnetAllocationError",
            )
        self._mark(start, start + size - 1)
        if named is None and size > 1:
            # In a prefix that it chooses, Neutron's IPv6 gateway is ::1, and not :: as elsewhere.
            request.setdefault("gateway_ip", spell(self._version, start + 1))
        return as_cidr(self._version, size, start)

    def give_back(self, cidr: str) -> None:
        first, last = span_of(cidr)
        at = bisect.bisect_right(self._taken, first, key=itemgetter(0)) - 1
        halves = [self._taken[at][0], first - 1], [last + 1, self._taken[at][1]]
        self._taken[at : at + 1] = [half for half in halves if half[0] <= half[1]]

    def _mark(self, first: int, last: int) -> None:
        taken = self._taken
        at = bisect.bisect_right(taken, first, key=itemgetter(0))
        if at < len(taken) and taken[at][0] == last + 1:
            last = taken.pop(at)[1]
        if at and taken[at - 1][1] == first - 1:
            at -= 1
            first = taken.pop(at)[0]
        taken.insert(at, [first, last])

    def _check_length(self, length: int) -> None:
        low, high = int(self._pool["min_prefixlen"]), int(self._pool["max_prefixlen"])
        if not low <= length <= high:
            raise BadRequest(
                f"The subnet pool gives prefix lengths from {low} to {high}, not {length}.",
                error_type=f"{'Min' if length < low else 'Max'}PrefixSubnetAllocationError",
            )

    def _charge_quota(self, project_id: str, size: int) -> None:
        """The quota counts IPv4 addresses, or IPv6 /64s. As in Neutron, 0 is no limit."""
        if not (quota := self._pool["default_quota"]):
            return
        if project_id not in self._used:
            subnets = self._subnets
            own = sa.select(subnets["cidr"], subnets["subnetpool_id"])
            rows = self._write.connection.execute(own.where(subnets["project_id"] == project_id))
            drawn = (row.cidr for row in rows if row.subnetpool_id == self._pool["id"])
            self._used[project_id] = sum(ip_network(cidr).num_addresses for cidr in drawn)
        self._used[project_id] += size
        if self._used[project_id] > quota * (1 if self._version == 4 else 2**64):
            raise Conflict(
                f"The project would exceed the subnet pool's default_quota of {quota}.",
                error_type="SubnetPoolQuotaExceeded",
            )

    def _if_free(self, cidr: str) -> int | None:
        """The prefix's start, if it is inside the pool and none of it is taken."""
        first, last = span_of(cidr)
        room = bisect.bisect_right(self._room, first, key=itemgetter(0)) - 1
        taken = bisect.bisect_right(self._taken, last, key=itemgetter(0)) - 1
        inside = room >= 0 and last <= self._room[room][1]
        return first if inside and (taken < 0 or self._taken[taken][1] < first) else None

    def _best_fit(self, size: int) -> int | None:
        """The start of the smallest free prefix that is large enough, so large ones stay whole."""
        if self._free is None:
            self._free = sorted(each for gap in self._gaps() for each in as_prefixes(*gap))
        at = bisect.bisect_left(self._free, (size, 0))
        if at == len(self._free):
            return None
        found, start = self._free.pop(at)
        for rest in as_prefixes(start + size, start + found - 1):
            bisect.insort(self._free, rest)
        return start

    def _gaps(self) -> Iterator[Span]:
        taken = self._taken
        for low, high in self._room:
            at = bisect.bisect_left(taken, low, key=itemgetter(1))
            for first, last in taken[at : bisect.bisect_right(taken, high, key=itemgetter(0))]:
                yield low, first - 1
                low = last + 1
            yield low, high
