"""Security group rules."""

from collections.abc import Hashable, Sequence
from typing import Any

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    BadRequest,
    Document,
    InUse,
    Reference,
    Request,
    Write,
    parsers,
)

from ..listed_rule import ListedRule
from . import matching, tables

_GROUP_MEMBER = "rule:admin_only or (role:member and rule:sg_owner)"


def _group_id(value: Any) -> str:
    """What is no UUID names no group, and so gets a 404."""
    try:
        return parsers.identifier(value)
    except ValueError:
        return parsers.text()(value)


def _remote_group_id(value: Any) -> str | None:
    return None if value in (None, "") else _group_id(value)


def _no_address_group(value: Any) -> None:
    if value not in (None, ""):
        raise ValueError("this server has no address groups; use remote_ip_prefix")


class Rules(ListedRule):
    name = "security_group_rule"
    collection = "security_group_rules"
    path = "security-group-rules"
    table = tables.rules
    first_revision = 0
    listed_in = collection
    # A group's delete sees to the rules.
    references = (
        Reference("security_group_id", "security_group", lock="parent", on_delete=None),
        Reference("remote_group_id", "security_group", lock="exclusive", on_delete=None),
    )
    attributes = (
        *(a for a in STANDARD_ATTRIBUTES if a.name not in ("name", "description", "tags")),
        Attribute("description", parsers.text(), default="", allow_put=False),
        Attribute("security_group_id", _group_id, required=True, allow_put=False),
        Attribute("direction", parsers.one_of("ingress", "egress"), required=True, allow_put=False),
        Attribute("ethertype", matching.parse_ethertype, default="IPv4", allow_put=False),
        Attribute("protocol", matching.parse_protocol, default=None, allow_put=False),
        Attribute("port_range_min", matching.parse_port, default=None, allow_put=False),
        Attribute("port_range_max", matching.parse_port, default=None, allow_put=False),
        Attribute("remote_ip_prefix", matching.parse_prefix, default=None, allow_put=False),
        Attribute("remote_group_id", _remote_group_id, default=None, allow_put=False),
        Attribute("remote_address_group_id", _no_address_group, default=None, allow_put=False),
        Attribute("normalized_cidr", default=None),
        Attribute("belongs_to_default_sg", default=False),
    )
    rules = {
        "sg_owner": "project_id:%(security_group:project_id)s",
        "get_security_group_rule": "rule:admin_only or (role:reader and "
        "(rule:sg_owner or rule:shared_security_group))",
        "create_security_group_rule": _GROUP_MEMBER,
        "delete_security_group_rule": _GROUP_MEMBER,
    }
    aliases = {
        "security-groups-normalized-cidr": "A rule's prefix without its host bits",
        "security-groups-rules-belongs-to-default-sg": "Whether a rule is in a default group",
    }

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        group_id = requests[0]["security_group_id"]
        if any(request["security_group_id"] != group_id for request in requests):
            raise BadRequest(
                "The rules of one request must have the same security_group_id.",
                error_type="SecurityGroupNotSingleGroupRules",
            )
        group = write.get_one(self.parent.kind, group_id)
        rules = [self.new_rule(write, group, request) for request in requests]
        _refuse_duplicates(group, rules)
        write.add(self.name, rules, requests)
        write.replace(self.parent.kind, [self.with_rules(group, rules)])
        return rules

    def new_rule(self, write: Write, group: Document, request: Request) -> Document:
        known = {"security_group_id": group["id"], "project_id": group["project_id"]}
        rule = write.new_document(self.name, known | request)
        return matching.completed(rule) | {"belongs_to_default_sg": "_default_for" in group}


def _refuse_duplicates(group: Document, rules: Sequence[Document]) -> None:
    present = {matching.meaning(rule): rule["id"] for rule in group["security_group_rules"]}
    sent: set[Hashable] = set()
    for meaning in map(matching.meaning, rules):
        if meaning in present:
            # Clients that make a rule only if it is missing read the id from these words.
            raise InUse(
                f"Security group rule already exists. Rule id is {present[meaning]}.",
                error_type="SecurityGroupRuleExists",
            )
        if meaning in sent:
            raise InUse(
                "Two rules of the request allow the same traffic; send one of them.",
                error_type="DuplicateSecurityGroupRuleInPost",
            )
        sent.add(meaning)
