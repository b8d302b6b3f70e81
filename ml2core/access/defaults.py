"""The default policy, made from the resources' descriptions, under Neutron's rule names."""

from collections.abc import Sequence
from dataclasses import dataclass

from ml2core.api import Action, ConfigError, rules
from ml2core.engine.kind import Kind
from ml2core.plugin.ml2 import Ml2Plugin

_BASE = {
    "context_is_admin": "role:admin",
    "context_is_advsvc": "role:advsvc",
    "context_with_global_access": "!",
    "context_can_set_project_id": "!",
    "admin_only": "rule:context_is_admin",
    "service_api": "role:service",
    "regular_user": "@",
    "owner": "project_id:%(project_id)s",
    "admin_or_owner": "rule:context_is_admin or rule:owner",
    "network_owner": "project_id:%(network:project_id)s",
    "admin_or_network_owner": "rule:context_is_admin or rule:network_owner",
    "admin_owner_or_network_owner": "rule:owner or rule:admin_or_network_owner",
    "ext_parent_owner": "project_id:%(ext_parent:project_id)s",
    "admin_or_ext_parent_owner": "rule:context_is_admin or rule:ext_parent_owner",
    "shared": "field:networks:shared=True",
    "external": "field:networks:router:external=True",
}

# No default of ours needs these, but an operator's rule may refer to them.
_NEUTRONS_HELPERS = {
    "admin_or_sg_owner": "rule:context_is_admin or project_id:%(security_group:project_id)s",
    "admin_owner_or_sg_owner": "rule:owner or rule:admin_or_sg_owner",
    "admin_or_data_plane_int": "rule:context_is_admin or role:data_plane_integrator",
    "restrict_wildcard": "rule:admin_only or not field:rbac_policy:target_tenant=*",
    "rule_default_sg": "field:security_group_rules:belongs_to_default_sg=True",
    "shared_qos_policy": "field:policies:shared=True",
}


@dataclass(frozen=True)
class Defaults:
    rules: dict[str, str]
    #: Those rules' names, and the names that would count if an operator gave them a rule.
    checkable: set[str]
    #: Today's names, by the ones that Neutron used before.
    renamed: dict[str, str]


def default_policy(plugin: Ml2Plugin) -> Defaults:
    kinds = plugin.engine.kinds.values()
    found, renamed, checkable = _BASE | _NEUTRONS_HELPERS, {}, set()
    for kind in kinds:
        found |= _of_kind(kind)
        for operation in ("get", "create", "update", "delete"):
            rule = f"{operation}_{kind.resource.rule_name}"
            checkable |= {f"{rule}:{attribute}" for attribute in kind.by_name}
            if "tags" in kind.by_name:
                renamed[f"{operation}_{kind.collection}_tags"] = f"{rule}:tags"
    actions = [*plugin.actions, *(each for kind in kinds for each in kind.actions)]
    _add_actions(found, actions)
    for kind in kinds:
        for part in kind.parts:
            found |= part.rules
    for action in actions:
        if action.rule not in found:
            raise ConfigError(
                f"the action {action.method} {action.path} has the rule {action.rule}, which "
                "does not exist, so no one could use it. Give it a default, such as "
                "rules.MEMBER."
            )
    return Defaults(found, checkable | found.keys(), renamed)


def _add_actions(found: dict[str, str], actions: Sequence[Action]) -> None:
    for action in actions:
        if action.default and found.setdefault(action.rule, action.default) != action.default:
            raise ConfigError(
                f"the action {action.method} {action.path} would change the rule {action.rule}, "
                "which is another route's too. Name a rule of its own, or leave out its default."
            )


def _of_kind(kind: Kind) -> dict[str, str]:
    name = kind.resource.rule_name
    reader, member = rules.ADMIN, rules.ADMIN
    if kind.resource.nested:
        reader = f"{rules.ADMIN} or (role:reader and rule:ext_parent_owner)"
        member = f"{rules.ADMIN} or (role:member and rule:ext_parent_owner)"
    elif "project_id" in kind.by_name:
        reader, member = rules.READER, rules.MEMBER
    found = {f"get_{name}": reader}
    for operation in ("create", "update", "delete"):
        found[f"{operation}_{name}"] = member
    for attribute in kind.by_name.values():
        for operation, applies, rule in (
            ("get", True, attribute.read_rule),
            ("create", attribute.parse and attribute.allow_post, attribute.write_rule),
            ("update", attribute.parse and attribute.allow_put, attribute.write_rule),
        ):
            if applies and rule is not None:
                found[f"{operation}_{name}:{attribute.name}"] = rule
    return found


def sample(plugin: Ml2Plugin) -> str:
    """A policy.yaml with every default commented out."""
    lines = [
        "# The default policy. To change a rule, uncomment it, edit it and restart the server."
    ]
    lines += (f'#"{name}": "{check}"' for name, check in default_policy(plugin).rules.items())
    return "\n".join(lines)
