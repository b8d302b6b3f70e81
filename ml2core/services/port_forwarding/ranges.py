"""The TCP or UDP ports on each side of a forwarding, and what must hold between them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ml2core.api import BadRequest, Document, Request, parsers
from ml2core.api.stored import forwarded_ports

SIDES = ("internal", "external")
#: For each floating IP. The agent needs an entry in the kernel for each port that is so shifted.
MAX_SHIFTED_PORTS = 16_384

parse_port = parsers.integer(1, 65535)


def parse_range(value: Any) -> str:
    """One port, or the first and the last around a colon. It is stored in the second form."""
    ends = value.split(":", 1) if isinstance(value, str) else [value]
    first, last = parse_port(ends[0]), parse_port(ends[-1])
    if first > last:
        raise ValueError(f"the first port of a range cannot be above the last, as in {value}")
    return f"{first}:{last}"


def completed(request: Request, old: Document) -> Document:
    """Each side as both a port and a range, from whichever of the two the request has."""
    sides: Document = {}
    for side in SIDES:
        port, span = request.get(f"{side}_port"), request.get(f"{side}_port_range")
        if port and span and span != parse_range(port):
            raise BadRequest(f"Give either {side}_port or {side}_port_range, not both.")
        span = parse_range(port) if port else span or old.get(f"{side}_port_range")
        if not span:
            raise BadRequest(f"A port forwarding needs an {side}_port or an {side}_port_range.")
        first, last = map(int, span.split(":"))
        sides |= {f"{side}_port": first if first == last else None, f"{side}_port_range": span}
    if len(forwarded_ports(sides, "internal")) not in (1, len(forwarded_ports(sides, "external"))):
        raise BadRequest(
            "The internal ports must be as many as the external ones, or else just one."
        )
    return sides


def check_no_overlap(forwardings: Iterable[Document], side: str, *keys: str) -> None:
    """Refuse forwardings that agree in these attributes, and share a port on this side."""
    alike = defaultdict(list)
    for each in forwardings:
        alike[tuple(each[key] for key in keys)].append(forwarded_ports(each, side))
    for spans in alike.values():
        for low, high in itertools.pairwise(sorted(spans, key=lambda span: span.start)):
            if high.start in low:
                raise BadRequest(
                    f"There is a port collision: the {side} port {high.start} is in another "
                    "forwarding of that address and protocol. Choose another, or delete that one."
                )


def check_shifted(forwardings: Iterable[Document]) -> None:
    pairs = ([forwarded_ports(each, side) for side in SIDES] for each in forwardings)
    count = sum(len(inner) for inner, outer in pairs if len(inner) > 1 and inner != outer)
    if count > MAX_SHIFTED_PORTS:
        raise BadRequest(
            f"The floating IP would forward {count} ports in ranges whose two sides differ, and "
            f"the limit is {MAX_SHIFTED_PORTS}. Give a range the same ports on both sides.",
            error_type="LimitExceeded",
        )
