"""The rules that each new security group starts with, which an admin chooses."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Attribute, Document, Reference, Request, Resource, Write, parsers
from ml2core.api.rules import ADMIN

from . import matching, tables

#: As a `remote_group_id`: the group that gets the rule.
PARENT = "PARENT"

_FOR_DEFAULT, _FOR_OTHERS = "used_in_default_sg", "used_in_non_default_sg"
# The remote_group_id, unless that is PARENT.
_NAMED = "_remote_group"


class DefaultRules(Resource):
    name = "default_security_group_rule"
    collection = "default_security_group_rules"
    path = "default-security-group-rules"
    table = tables.default_rules
    attributes = (
        Attribute("id"),
        Attribute("description", parsers.text(), default="", allow_put=False),
        *matching.ATTRIBUTES,
        Attribute(_FOR_DEFAULT, parsers.boolean, default=False, allow_put=False),
        Attribute(_FOR_OTHERS, parsers.boolean, default=True, allow_put=False),
    )
    references = (
        Reference(_NAMED, "security_group", on_delete="cascade", column=table.c.remote_group_id),
        Reference("remote_address_group_id", "address_group"),
    )
    rules = {"get_default_security_group_rule": f"{ADMIN} or role:reader"}
    aliases = {"security-groups-default-rules": "Choosing the rules of new security groups"}

    def also_visible(self, project_id: str) -> Sequence[sa.ColumnElement[bool]]:
        return [sa.true()]

    def before_create(self, write: Write, requests: Sequence[Request]) -> None:
        for request in requests:
            if request.get("remote_group_id") not in (None, PARENT):
                request[_NAMED] = request["remote_group_id"]

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        rules = [matching.completed(write.new_document(self.name, each)) for each in requests]
        write.lock_name("default security group rules")
        present = write.find(self.name)
        for use in (_FOR_DEFAULT, _FOR_OTHERS):
            matching.refuse_duplicates(
                [rule for rule in present if rule[use]],
                [rule for rule in rules if rule[use]],
                ("DefaultSecurityGroupRuleExists", "DuplicateDefaultSgRuleInPost"),
            )
        write.add(self.name, rules)
        return rules

    def current(self, write: Write) -> list[Document]:
        """All of them, but for those whose remote group another write has just deleted."""
        rules = write.find(self.name)
        for reference in self.references:
            key = reference.path
            there = write.lock(reference.kind, filter(None, (rule.get(key) for rule in rules)))
            rules = [rule for rule in rules if not rule.get(key) or rule[key] in there]
        return sorted(rules, key=lambda rule: (rule["direction"], rule["ethertype"], rule["id"]))


def requests_for(group: Document, default_rules: Sequence[Document]) -> list[Request]:
    """The rules that this new group gets."""
    use = _FOR_DEFAULT if "_default_for" in group else _FOR_OTHERS
    return [
        {each.name: rule[each.name] for each in matching.ATTRIBUTES}
        | ({"remote_group_id": group["id"]} if rule["remote_group_id"] == PARENT else {})
        for rule in default_rules
        if rule[use]
    ]
