"""What the built-in type drivers share."""

import logging
import re
from collections.abc import Iterable

from oslo_config import cfg

from ml2core.api import IdPool, InvalidInput, PoolUsage, Segment

LOG = logging.getLogger(__name__)

Range = tuple[int, int]


def refuse(segment: Segment, *keys: str) -> None:
    for key in keys:
        # Clients send an id of 0 to mean none.
        if segment.get(key):
            raise InvalidInput(f"A {segment.get('network_type')} network takes no provider:{key}.")


def check_id(segment: Segment, largest: int) -> None:
    number = segment.get("segmentation_id")
    if number is not None and (type(number) is not int or not 1 <= number <= largest):
        raise InvalidInput(
            f"The provider:segmentation_id of a {segment.get('network_type')} network must be "
            f"from 1 to {largest}, not {number!r}."
        )


def parse_range(text: str, largest: int) -> Range:
    match = re.fullmatch(r"\s*([0-9]+)\s*:\s*([0-9]+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= largest:
        raise ValueError(f"{text!r} is not MIN:MAX with 1 <= MIN <= MAX <= {largest}")
    return int(match[1]), int(match[2])


def merged(ranges: Iterable[Range]) -> list[Range]:
    """The same numbers, each in only one range."""
    result: list[Range] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1]:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


def usage(physical: str | None, pool: IdPool, ranges: Iterable[Range]) -> PoolUsage:
    distinct = merged(ranges)
    size = sum(last - first + 1 for first, last in distinct)
    return PoolUsage(physical, size, pool.count_taken(distinct))


def give_back(pool: IdPool, number: int, segment: Segment) -> None:
    if not pool.give_back(number):
        LOG.warning("the segment %s was released, but had not been reserved", segment)


def physical_mtu(conf: cfg.ConfigOpts, physical: str | None) -> int:
    listed = dict(entry.rsplit(":", 1) for entry in conf.ml2.physical_network_mtus)
    return min(int(conf.global_physnet_mtu), int(listed.get(physical, conf.global_physnet_mtu)))
