"""The default policy, made from the resources' descriptions, under Neutron's rule names."""

from dataclasses import dataclass

from ml2core.api import rules
from ml2core.plugin.plugin import Plugin
from ml2core.plugin.resource import Resource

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


def default_policy(plugin: Plugin) -> Defaults:
    found, renamed = _BASE | _NEUTRONS_HELPERS | plugin.rules, {}
    checkable = {action.rule for action in plugin.actions}
    for resource in plugin.resources.values():
        found |= _of_resource(resource)
        checkable |= {action.rule for action in resource.actions}
        for operation in ("get", "create", "update", "delete"):
            rule = f"{operation}_{resource.rule_name}"
            checkable |= {f"{rule}:{attribute}" for attribute in resource.by_name}
            if "tags" in resource.by_name:
                renamed[f"{operation}_{resource.collection}_tags"] = f"{rule}:tags"
    return Defaults(found, checkable | found.keys(), renamed)


def _of_resource(resource: Resource) -> dict[str, str]:
    name, owned = resource.rule_name, "project_id" in resource.by_name
    found = {f"get_{name}": rules.READER if owned else rules.ADMIN}
    for operation in ("create", "update", "delete"):
        found[f"{operation}_{name}"] = rules.MEMBER if owned else rules.ADMIN
    for attribute in resource.by_name.values():
        for operation, applies, rule in (
            ("get", True, attribute.read_rule),
            ("create", attribute.parse and attribute.allow_post, attribute.write_rule),
            ("update", attribute.parse and attribute.allow_put, attribute.write_rule),
        ):
            if applies and rule is not None:
                found[f"{operation}_{name}:{attribute.name}"] = rule
    if "tags" in resource.by_name:
        found[f"get_{name}:tags"] = f"rule:get_{name}"
        found[f"update_{name}:tags"] = found[f"delete_{name}:tags"] = f"rule:update_{name}"
    return found | dict(resource.rules)


def sample(plugin: Plugin) -> str:
    """A policy.yaml with every default commented out."""
    lines = [
        "# The default policy. To change a rule, uncomment it, edit it and restart the server."
    ]
    lines += (f'#"{name}": "{check}"' for name, check in default_policy(plugin).rules.items())
    return "\n".join(lines)
