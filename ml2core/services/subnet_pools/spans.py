"""Prefixes as ranges of numbers, which are several times quicker to merge and split."""

import math
import socket
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address

BITS = {4: 32, 6: 128}

#: The first and the last address.
Span = tuple[int, int]


def version_of(cidr: str) -> int:
    return 6 if ":" in cidr else 4


def span_of(cidr: str) -> Span:
    """Of a prefix in its stored form."""
    address, _, length = cidr.partition("/")
    first = as_number(address)
    return first, first + (1 << (BITS[version_of(cidr)] - int(length))) - 1


def as_cidr(version: int, size: int, start: int) -> str:
    return f"{spell(version, start)}/{BITS[version] + 1 - size.bit_length()}"


def joined(spans: Iterable[Span]) -> list[Span]:
    """Sorted, with those that overlap or touch made one."""
    result: list[Span] = []
    for first, last in sorted(spans):
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


def as_prefixes(first: int, last: int) -> Iterator[tuple[int, int]]:
    """The size and start of the fewest prefixes that make up a span."""
    while first <= last:
        largest = 1 << ((last - first + 1).bit_length() - 1)
        # A prefix starts at a multiple of its size.
        size = math.gcd(first, largest)
        yield size, first
        first += size


def as_number(address: str) -> int:
    """It is much quicker than `ip_address`, for one that has been parsed already."""
    return int.from_bytes(
        socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
    )


def spell(version: int, number: int) -> str:
    return str(IPv4Address(number) if version == 4 else IPv6Address(number))
