"""Prefixes as ranges of numbers, which are several times quicker to merge and split."""

import math
from collections.abc import Iterable, Iterator

from ml2core.plugin.subnet_rules import as_number, spell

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
