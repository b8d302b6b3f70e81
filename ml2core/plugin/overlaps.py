"""Keep the prefixes of one network's subnets apart."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from ipaddress import ip_network
from typing import Any

import sqlalchemy as sa

from ml2core.api import Document, InvalidInput
from ml2core.db import tables
from ml2core.engine.write import Write

from .subnet_rules import Prefix, spell

_subnets = tables.subnets.c
_OF_ONE = sa.select(_subnets.network_id, _subnets.cidr).where(
    _subnets.network_id == sa.bindparam("network")
)
_NEAR = sa.union(
    _OF_ONE.where(_subnets.cidr.in_(sa.bindparam("wider", expanding=True))),
    _OF_ONE.where(_subnets.cidr.between(sa.bindparam("low"), sa.bindparam("high"))),
)
# Up to so many subnets, it is quicker to read all than to spell out the wider prefixes.
_FEW = 10


def check(write: Write, networks: Iterable[Document], new: Sequence[Document]) -> None:
    """`networks` are locked, and do not list the `new` subnets yet."""
    ids = [each for network in networks for each in network["subnets"]]
    present: Iterable[Any]
    if len(new) == 1 and len(ids) > _FEW:
        near = _near(ip_network(new[0]["cidr"])) | {"network": new[0]["network_id"]}
        present = write.connection.execute(_NEAR, near).mappings()
    else:
        present = write.get("subnet", ids).values()
    prefixes: dict[str, list[Prefix]] = defaultdict(list)
    for subnet in (*present, *new):
        prefixes[subnet["network_id"]].append(ip_network(subnet["cidr"]))
    for each in prefixes.values():
        _check_apart(each)


def _near(prefix: Prefix) -> dict[str, object]:
    """The prefixes that hold this one, and the bounds of the text of those inside it."""
    start, bits = int(prefix.network_address), prefix.max_prefixlen
    wider = [
        f"{spell(prefix.version, start >> bits - length << bits - length)}/{length}"
        for length in range(1, prefix.prefixlen + 1)
    ]
    if prefix.version == 4:
        fixed = str(prefix.network_address).split(".")[: min(prefix.prefixlen // 8, 3)]
        stem = "".join(f"{each}." for each in fixed)
    else:
        groups = prefix.network_address.exploded.split(":")[: min(prefix.prefixlen // 16, 7)]
        fixed = [each.lstrip("0") or "0" for each in groups]
        # Whether a run of zeros is spelt out depends on the rest of the address.
        while fixed[-1:] == ["0"] or ":0:0:" in f":{':'.join(fixed)}:":
            fixed.pop()
        stem = "".join(f"{each}:" for each in fixed)
    return {"wider": wider, "low": stem, "high": stem + "~"}


def _check_apart(prefixes: Sequence[Prefix]) -> None:
    ordered = sorted(prefixes, key=lambda p: (p.version, int(p.network_address), p.prefixlen))
    for lower, upper in itertools.pairwise(ordered):
        if lower.version == upper.version and int(upper.network_address) <= int(
            lower.broadcast_address
        ):
            # On these words, clients such as Tempest try the next prefix.
            raise InvalidInput(
                f"cidr {upper} overlaps with another subnet of the network, {lower}."
            )
