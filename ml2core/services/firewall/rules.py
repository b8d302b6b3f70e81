"""Firewall rules."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from ipaddress import ip_interface
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    BadRequest,
    Document,
    FilterClause,
    InUse,
    Request,
    RequestContext,
    ResourceDict,
    Write,
    parsers,
)

from . import base, groups, tables

#: The attributes that affect traffic.
MATCH = (
    *("action", "enabled", "ip_version", "protocol"),
    *("source_ip_address", "source_port", "destination_ip_address", "destination_port"),
)

_PROTOCOL_NAMES = {"6": "tcp", "17": "udp", "1": "icmp", "any": None, "0": None}
_LISTED = tables.policy_rules.c


@parsers.described(enum=["allow", "deny", "reject"])
def _action(value: Any) -> str:
    return parsers.one_of("allow", "deny", "reject")(parsers.text()(value).lower())


@parsers.described(type=["string", "null"])
def _protocol(value: Any) -> str | None:
    text = str(value).lower()
    if re.fullmatch("[0-9]{1,3}", text) and int(text) <= 255:
        text = str(int(text))
    elif text not in ("tcp", "udp", "icmp", "any"):
        raise BadRequest(
            f"The protocol {text[:40]!r} is not tcp, udp, icmp, null or a number up to 255.",
            error_type="FirewallRuleInvalidProtocol",
        )
    return _PROTOCOL_NAMES.get(text, text)


@parsers.described(type=["string", "null"])
def _address(value: Any) -> str:
    if isinstance(value, str) and "/" in value:
        parsers.cidr(value)
        return str(ip_interface(value))
    return parsers.ip_address(value)


@parsers.described(type=["string", "integer", "null"])
def _ports(value: Any) -> str:
    if match := re.fullmatch("([0-9]{1,5})(?::([0-9]{1,5}))?", str(value)):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= 65535:
            return str(first) if first == last else f"{first}:{last}"
    raise ValueError(f"{str(value)[:40]!r} is no port such as 80, or range such as 80:90")


class Rules(base.FirewallResource):
    name = base.RULE
    collection = "firewall_rules"
    path = "fwaas/firewall_rules"
    table = tables.rules
    attributes = (
        *base.ATTRIBUTES,
        Attribute("action", _action, default="deny"),
        Attribute("enabled", parsers.boolean, default=True),
        Attribute("ip_version", parsers.ip_version, default=4),
        Attribute("protocol", parsers.optional(_protocol), default=None),
        Attribute("source_ip_address", parsers.optional(_address), default=None),
        Attribute("destination_ip_address", parsers.optional(_address), default=None),
        Attribute("source_port", parsers.optional(_ports), default=None),
        Attribute("destination_port", parsers.optional(_ports), default=None),
        Attribute("firewall_policy_id", stored=False),
    )
    rules = base.sharing_rules(name, collection)

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        listed = sa.select(_LISTED.rule_id)
        return {
            "firewall_policy_id": lambda ids: self.table.c.id.in_(
                listed.where(_LISTED.policy_id.in_(ids))
            )
        }

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        documents = [_checked(write.new_document(self.name, request)) for request in requests]
        write.add(self.name, documents, requests)
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        new, policies = _checked(document | request), self._policies(write, document)
        for policy in policies:
            base.check_usable(policy, new, "FirewallRuleInUse")
        write.replace(self.name, [new], [request])
        if any(new[key] != document[key] for key in MATCH):
            write.replace(base.POLICY, [policy | {"audited": False} for policy in policies])
            groups.policies_changed(write, policies)

    def delete(self, write: Write, document: Document) -> None:
        if self._policies(write, document):
            raise InUse(
                f"Firewall rule {document['id']} is in a policy. Remove it from there first.",
                error_type="FirewallRuleInUse",
            )
        write.remove(self.name, [document])

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        ids, policies = [view["id"] for view in views], defaultdict(list)
        store = self.core.store
        seen = sa.select(tables.policies.c.id).where(store.visible(base.POLICY, context))
        where = [] if context.sees_all else [_LISTED.policy_id.in_(seen)]
        for rule_id, policy_id in base.pairs(
            store, _LISTED.rule_id, _LISTED.policy_id, ids, *where
        ):
            policies[rule_id].append(policy_id)
        for view in views:
            view["firewall_policy_id"] = policies[view["id"]]

    def _policies(self, write: Write, rule: Document) -> list[Document]:
        listing = sa.select(_LISTED.policy_id).where(_LISTED.rule_id == rule["id"])
        return write.find(base.POLICY, tables.policies.c.id.in_(listing))


def _checked(rule: Document) -> Document:
    """Checks the whole rule, so a change of one attribute must fit the stored others."""
    for end in ("source", "destination"):
        address = rule[f"{end}_ip_address"]
        if address and ip_interface(address).version != rule["ip_version"]:
            raise BadRequest(
                f"{end}_ip_address {address} does not fit the rule's ip_version, "
                f"{rule['ip_version']}.",
                error_type="FirewallIpAddressConflict",
            )
        if rule[f"{end}_port"] and rule["protocol"] not in ("tcp", "udp"):
            raise BadRequest(
                f"A {end}_port needs the protocol tcp or udp.",
                error_type="FirewallRuleInvalidICMPParameter"
                if rule["protocol"]
                else "FirewallRuleWithPortWithoutProtocolInvalid",
            )
    return rule
