"""Address groups: named lists of prefixes, for rules to refer to."""

import functools
from collections.abc import Callable, Collection
from ipaddress import ip_network
from typing import Any

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Action,
    Attribute,
    BadRequest,
    NotFound,
    RequestContext,
    Resource,
    Write,
    parsers,
)
from ml2core.api.rules import MEMBER, READER

from . import tables

MAX_ADDRESSES = 10_000

_PREFIXES = parsers.list_of(parsers.cidr, max_items=MAX_ADDRESSES)


class AddressGroups(Resource):
    name = "address_group"
    collection = "address_groups"
    path = "address-groups"
    table = tables.address_groups
    attributes = (
        *(each for each in STANDARD_ATTRIBUTES if each.name != "tags"),
        Attribute(
            "addresses", lambda sent: sorted({*_PREFIXES(sent)}), default=[], allow_put=False
        ),
    )
    rules = {
        "shared_address_groups": "field:address_groups:shared=True",
        "get_address_group": f"{READER} or rule:shared_address_groups",
    }
    aliases = {
        "address-group": "Named lists of prefixes",
        "rbac-address-group": "Sharing address_groups with chosen projects",
    }
    shareable = True

    def __init__(self) -> None:
        self.actions = [
            Action(
                "PUT",
                f"{{id}}/{name}",
                functools.partial(self._edit, how),
                rule=name,
                default=MEMBER,
                body=parsers.schema_of(parsers.record({"addresses": _PREFIXES})),
            )
            for name, how in (("add_addresses", _added), ("remove_addresses", _removed))
        ]

    def _edit(
        self,
        how: Callable[[set[str], set[str]], set[str]],
        context: RequestContext,
        body: Any,
        id: str,
    ) -> dict[str, Any]:
        sent = _sent(body)

        def work(write: Write) -> dict[str, Any]:
            group = write.lock_one(self.name, id)
            request = {"addresses": sorted(how(set(group["addresses"]), sent))}
            write.replace(self.name, [group | request], [request])
            return {self.name: write.view(self.name, id)}

        return self.core.store.write(context, work)


def _sent(body: Any) -> set[str]:
    if not isinstance(body, dict) or not isinstance(body.get("addresses"), list):
        raise BadRequest('The body must be {"addresses": ["192.0.2.0/24", ...]}.')
    parse = parsers.list_of(_prefix_or_address, max_items=MAX_ADDRESSES)
    return set(parsers.parse_value("addresses", parse, body["addresses"]))


def _prefix_or_address(value: Any) -> str:
    """As in Neutron, the actions also take a bare address, and a create does not."""
    if isinstance(value, str) and "/" not in value:
        return str(ip_network(parsers.ip_address(value)))
    return parsers.cidr(value)


def _added(present: set[str], sent: set[str]) -> set[str]:
    if twice := present & sent:
        raise BadRequest(
            f"Addresses {_some(twice)} already exist in the address group; leave them out.",
            error_type="AddressesAlreadyExist",
        )
    if (count := len(present) + len(sent)) > MAX_ADDRESSES:
        raise BadRequest(
            f"The address group would have {count} addresses, and the limit is {MAX_ADDRESSES}. "
            "Put the others in a second group.",
            error_type="LimitExceeded",
        )
    return present | sent


def _removed(present: set[str], sent: set[str]) -> set[str]:
    if missing := sent - present:
        raise NotFound(
            f"Addresses {_some(missing)} not found in the address group; leave them out.",
            error_type="AddressesNotFound",
        )
    return present - sent


def _some(addresses: Collection[str]) -> str:
    listed = sorted(addresses)
    return ", ".join(listed[:10]) + (f" and {len(listed) - 10} more" if listed[10:] else "")
