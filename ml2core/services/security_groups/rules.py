"""Security group rules."""

from collections.abc import Sequence

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    BadRequest,
    Document,
    Reference,
    Request,
    Write,
    parsers,
)

from ..listed_rule import ListedRule
from . import crowds, matching, tables

_GROUP_MEMBER = "rule:admin_only or (role:member and rule:sg_owner)"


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
        Reference("remote_address_group_id", "address_group"),
    )
    attributes = (
        *(a for a in STANDARD_ATTRIBUTES if a.name not in ("name", "description", "tags")),
        Attribute("description", parsers.text(), default="", allow_put=False),
        Attribute("security_group_id", matching.parse_id, required=True, allow_put=False),
        *matching.ATTRIBUTES,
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
        "security-groups-remote-address-group": "Rules that name an address group",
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
        is_crowded = crowds.is_crowded(write, group, len(rules))
        matching.refuse_duplicates(
            crowds.alike(write, group_id, rules) if is_crowded else group[self.listed_in],
            rules,
            ("SecurityGroupRuleExists", "DuplicateSecurityGroupRuleInPost"),
        )
        if is_crowded:
            crowds.add(write, group_id, rules, requests)
        else:
            write.add(self.name, rules, requests)
            write.replace(self.parent.kind, [self.with_rules(group, rules)])
        return rules

    def delete_many(self, write: Write, rules: Sequence[Document]) -> None:
        groups = write.lock(self.parent.kind, (rule["security_group_id"] for rule in rules))
        crowded = [each for each, group in groups.items() if crowds.is_crowded(write, group)]
        for each in crowded:
            crowds.remove(write, each, [r for r in rules if r["security_group_id"] == each])
        super().delete_many(write, [r for r in rules if r["security_group_id"] not in crowded])

    def new_rule(self, write: Write, group: Document, request: Request) -> Document:
        known = {"security_group_id": group["id"], "project_id": group["project_id"]}
        rule = write.new_document(self.name, known | request)
        return matching.completed(rule) | {"belongs_to_default_sg": "_default_for" in group}
