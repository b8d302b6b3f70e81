"""How many addresses a subnet has, and how many of them ports have taken."""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from ipaddress import ip_address

import sqlalchemy as sa

from ml2core.api import Core, Document


def taken(core: Core, *where: sa.ColumnElement[bool]) -> dict[str, list[str]]:
    """The addresses of the subnets that meet the conditions, by subnet, in one statement."""
    ips, subnets = core.fixed_ips.c, core.store.columns("subnet")
    query = sa.select(ips.subnet_id, ips.ip_address).where(ips.subnet_id == subnets["id"], *where)
    found = defaultdict(list)
    for subnet_id, address in core.store.select(query):
        found[subnet_id].append(address)
    return found


def pools_size(subnet: Document) -> int:
    return sum(last - first + 1 for first, last in _pools(subnet))


def count_in_pools(subnet: Document, addresses: Iterable[str]) -> int:
    numbers = sorted(int(ip_address(each)) for each in addresses)
    return sum(
        bisect.bisect_right(numbers, last) - bisect.bisect_left(numbers, first)
        for first, last in _pools(subnet)
    )


def _pools(subnet: Document) -> list[tuple[int, int]]:
    return [
        (int(ip_address(pool["start"])), int(ip_address(pool["end"])))
        for pool in subnet["allocation_pools"]
    ]
