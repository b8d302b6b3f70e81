"""Firewall policies: rules in an order."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ml2core.api import (
    Action,
    Attribute,
    BadRequest,
    Conflict,
    Document,
    HTTPBadRequest,
    Index,
    InUse,
    NotFound,
    Reference,
    Request,
    RequestContext,
    Write,
    parsers,
)
from ml2core.api.rules import MEMBER

from . import base, groups, tables

_RULE_KEYS = ("firewall_rule_id", "insert_before", "insert_after")
_RULES = parsers.list_of(parsers.identifier, max_items=10_000, unique=True)

#: Takes the policy's rules and the ids that the request names, and returns the new order.
_Edit = Callable[[list[str], dict[str, str]], list[str]]


class Policies(base.FirewallResource):
    name = base.POLICY
    collection = "firewall_policies"
    path = "fwaas/firewall_policies"
    table = tables.policies
    indexes = (
        Index(
            tables.policy_rules.c.policy_id,
            lambda policy: [{"rule_id": each} for each in sorted(policy["firewall_rules"])],
        ),
    )
    attributes = (
        *base.ATTRIBUTES,
        Attribute("firewall_rules", _RULES, default=[]),
        Attribute("audited", parsers.boolean, default=False),
    )
    references = (Reference("firewall_rules", base.RULE, on_delete=None),)
    rules = base.sharing_rules(name, collection)

    def __init__(self) -> None:
        keys = dict.fromkeys(_RULE_KEYS, parsers.identifier)
        self.actions = [
            Action(
                "PUT",
                f"{{id}}/{path}",
                functools.partial(self._edit_rules, edit),
                rule=path,
                default=MEMBER,
                body=parsers.schema_of(parsers.record(keys, optional_keys=_RULE_KEYS[1:])),
            )
            for path, edit in (("insert_rule", _insert), ("remove_rule", _remove))
        ]

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        policies = [write.new_document(self.name, request) for request in requests]
        for policy in policies:
            self._check_rules(write, policy)
        write.add(self.name, policies, requests)
        return policies

    def update(self, write: Write, document: Document, request: Request) -> None:
        new = document | request
        is_reordered = new["firewall_rules"] != document["firewall_rules"]
        if new != document:
            new["audited"] = request.get("audited", False)
        self._check_rules(write, new)
        for group in groups.using(write, [document]):
            base.check_usable(group, new, "FirewallPolicyInUse")
        write.replace(self.name, [new], [request])
        if is_reordered:
            groups.policies_changed(write, [new])

    def delete(self, write: Write, document: Document) -> None:
        if groups.using(write, [document]):
            raise InUse(
                f"Firewall policy {document['id']} is in a group. Take it off there first.",
                error_type="FirewallPolicyInUse",
            )
        write.remove(self.name, [document])

    def _check_rules(self, write: Write, policy: Document) -> None:
        error_type = "FirewallRuleSharingConflict" if policy["shared"] else "FirewallRuleConflict"
        for rule in write.lock(base.RULE, policy["firewall_rules"]).values():
            base.check_usable(policy, rule, error_type)

    def _edit_rules(self, edit: _Edit, context: RequestContext, body: Any, id: str) -> Document:
        if not isinstance(body, dict) or "firewall_rule_id" not in body:
            raise HTTPBadRequest("The body needs a firewall_rule_id.")
        named = {
            key: parsers.parse_value(key, parsers.identifier, body[key])
            for key in _RULE_KEYS
            if body.get(key)
        }
        if "firewall_rule_id" not in named:
            raise NotFound("The firewall_rule_id is empty.", error_type="FirewallRuleNotFound")

        def work(write: Write) -> Document:
            policy = write.lock_one(self.name, id)
            write.lock(base.RULE, named.values())
            for rule_id in named.values():
                write.require(base.RULE, rule_id)
            ids = parsers.parse_value(
                "firewall_rules", _RULES, edit(policy["firewall_rules"], named)
            )
            self.update(write, policy, {"firewall_rules": ids})
            return write.view(self.name, id)

        return self.core.store.write(context, work)


def _insert(ids: list[str], named: dict[str, str]) -> list[str]:
    rule_id, position = named["firewall_rule_id"], 0
    if rule_id in ids:
        raise Conflict(
            f"Firewall rule {rule_id} is already in the policy.",
            error_type="FirewallRuleAlreadyAssociated",
        )
    if "insert_before" in named:
        position = _position(ids, named["insert_before"])
    elif "insert_after" in named:
        position = _position(ids, named["insert_after"]) + 1
    return [*ids[:position], rule_id, *ids[position:]]


def _remove(ids: list[str], named: dict[str, str]) -> list[str]:
    position = _position(ids, named["firewall_rule_id"])
    return ids[:position] + ids[position + 1 :]


def _position(ids: list[str], rule_id: str) -> int:
    if rule_id not in ids:
        raise BadRequest(
            f"Firewall rule {rule_id} is not in the policy.",
            error_type="FirewallRuleNotAssociatedWithPolicy",
        )
    return ids.index(rule_id)
