"""Subnet pools."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    ApiError,
    Attribute,
    BadRequest,
    Document,
    InvalidInput,
    NotFound,
    Request,
    Resource,
    Write,
    parsers,
)
from ml2core.api.rules import ADMIN, READER

from .spans import BITS, Span, as_cidr, as_prefixes, joined, span_of, version_of
from .tables import subnetpools

_LENGTHS = ("min_prefixlen", "default_prefixlen", "max_prefixlen")
_SHORTEST = {4: 8, 6: 64}


@parsers.described(type=["integer", "string"], minimum=0, maximum=128)
def _length(value: Any) -> str:
    """Neutron shows a pool's prefix lengths as strings."""
    return str(parsers.integer(0, 1000)(value))


@parsers.described(type="array", items=parsers.schema_of(parsers.cidr))
def _prefixes(value: Any) -> list[str]:
    if value is None:
        raise ValueError("None is not a list")
    return parsers.list_of(parsers.cidr)(value)


@parsers.described(type="null")
def _no_scope(value: Any) -> None:
    if value is not None:
        raise ValueError("this server has no address scopes")


def _merged(prefixes: Sequence[str]) -> list[str]:
    if not prefixes:
        raise BadRequest("prefixes must not be empty.", error_type="EmptySubnetPoolPrefixList")
    if len(set(map(version_of, prefixes))) > 1:
        raise BadRequest("prefixes cannot mix IPv4 and IPv6.", error_type="PrefixVersionMismatch")
    version, spans = version_of(prefixes[0]), joined(map(span_of, prefixes))
    return [as_cidr(version, *prefix) for span in spans for prefix in as_prefixes(*span)]


class Pools(Resource):
    name = "subnetpool"
    collection = "subnetpools"
    table = subnetpools
    first_revision = 0
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("prefixes", _prefixes, required=True),
        Attribute("ip_version"),
        *(Attribute(name, _length) for name in _LENGTHS),
        Attribute("default_quota", parsers.optional(parsers.integer(0)), default=None),
        Attribute("shared", parsers.boolean, default=False, allow_put=False, write_rule=ADMIN),
        Attribute("is_default", parsers.boolean, default=False, write_rule=ADMIN),
        Attribute("address_scope_id", _no_scope, default=None),
    )
    rules = {
        "shared_subnetpools": "field:subnetpools:shared=True",
        "get_subnetpool": f"{READER} or rule:shared_subnetpools",
    }
    aliases = {
        "subnet_allocation": "Subnets whose prefix comes from a pool",
        "default-subnetpools": "A default subnet pool for each IP version",
        "rbac-subnetpool": "Sharing subnetpools with chosen projects",
    }
    shareable = True

    def in_use(self, resource_id: str, user: str) -> ApiError:
        return BadRequest(
            f"Subnet pool {resource_id} still has subnets. Delete them first.",
            error_type="SubnetPoolDeleteError",
        )

    def not_found(self, resource_id: str) -> NotFound:
        message = f"Subnet pool {resource_id} could not be found."
        return NotFound(message, error_type="SubnetPoolNotFound")

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        pools = [write.new_document(self.name, request) for request in requests]
        for pool in pools:
            pool |= {"prefixes": _merged(pool["prefixes"]), "_taken": []}
            version = pool["ip_version"] = version_of(pool["prefixes"][0])
            pool.setdefault("min_prefixlen", str(_SHORTEST[version]))
            pool.setdefault("max_prefixlen", str(BITS[version]))
            pool.setdefault("default_prefixlen", pool["min_prefixlen"])
            _check_lengths(pool)
        write.add(self.name, pools, requests)
        self._check_one_default(write, pools)
        return pools

    def update(self, write: Write, document: Document, request: Request) -> None:
        new = document | request
        new["prefixes"] = new["prefixes"] and _merged(new["prefixes"])
        same_version = new["prefixes"] and version_of(new["prefixes"][0]) == new["ip_version"]
        if not same_version or _merged(new["prefixes"] + document["prefixes"]) != new["prefixes"]:
            raise BadRequest(
                "prefixes can only grow: list the present ones too.",
                error_type="IllegalSubnetPoolPrefixUpdate",
            )
        _check_lengths(new)
        write.replace(self.name, [new], [request])
        self._check_one_default(write, [new])

    def recompute(self, documents: Sequence[Document]) -> list[Document]:
        subnets = self.core.store.columns("subnet")
        spans: dict[str, list[Span]] = {each["id"]: [] for each in documents}
        drawn = sa.select(subnets["subnetpool_id"], subnets["cidr"])
        for pool_id, cidr in self.core.store.select(
            drawn.where(subnets["subnetpool_id"].in_(spans))
        ):
            spans[pool_id].append(span_of(cidr))
        return [each | {"_taken": list(map(list, joined(spans[each["id"]])))} for each in documents]

    def _check_one_default(self, write: Write, written: Sequence[Document]) -> None:
        for version in {pool["ip_version"] for pool in written if pool["is_default"]}:
            write.lock_name("default subnet pool")
            columns = self.table.c
            if len(write.find(self.name, columns.is_default, columns.ip_version == version)) > 1:
                raise InvalidInput(f"is_default: IPv{version} has a default subnet pool already.")


def _check_lengths(pool: Document) -> None:
    lengths = [*(int(pool[name]) for name in _LENGTHS), BITS[pool["ip_version"]]]
    if lengths != sorted(lengths):
        raise BadRequest(
            f"{' <= '.join(_LENGTHS)} <= {lengths[-1]} must hold, but they are {lengths[:-1]}.",
            error_type="IllegalSubnetPoolPrefixBounds",
        )
