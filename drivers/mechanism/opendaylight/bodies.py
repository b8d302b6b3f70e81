"""Where each kind of resource lives in the controller, and how it is spelt there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ml2core.api import ResourceDict, constants

_PROJECT = ("project_id", "tenant_id")
_PROTOCOL_NAMES = {1: "icmp", 6: "tcp", 17: "udp"}
_QOS_RULE_TYPES = ("bandwidth_limit", "dscp_marking", "minimum_bandwidth")


@dataclass(frozen=True)
class Kind:
    path: str
    #: The key around a body.
    key: str
    never_sent: tuple[str, ...] = ()
    not_in_update: tuple[str, ...] = ()
    not_if_null: tuple[str, ...] = ()

    @property
    def list_key(self) -> str:
        return self.path.rpartition("/")[2].replace("-", "_")


#: By the name in hooks. Each comes after those that it refers to.
KINDS = {
    "qos_policy": Kind("qos/policies", "policy"),
    "security_group": Kind("security-groups", "security_group"),
    "security_group_rule": Kind("security-group-rules", "security_group_rule"),
    "network": Kind(
        "networks",
        "network",
        never_sent=("status", "subnets"),
        not_in_update=("id", *_PROJECT),
        not_if_null=("qos_policy_id",),
    ),
    "subnet": Kind(
        "subnets",
        "subnet",
        not_in_update=("id", "network_id", "ip_version", "cidr", *_PROJECT),
        not_if_null=("segment_id", "subnetpool_id"),
    ),
    "router": Kind("routers", "router", not_in_update=("id", "status", *_PROJECT)),
    "port": Kind(
        "ports",
        "port",
        never_sent=("status",),
        not_in_update=("id", "network_id", *_PROJECT),
        not_if_null=("binding:profile", "dns_name", "port_security_enabled", "qos_policy_id"),
    ),
    "floatingip": Kind(
        "floatingips", "floatingip", not_if_null=("port_id", "fixed_ip_address", "router_id")
    ),
    "trunk": Kind("trunks", "trunk"),
}


def body(kind: str, resource: Mapping[str, Any], *, is_update: bool) -> ResourceDict:
    form = KINDS[kind]
    left_out = form.never_sent + (form.not_in_update if is_update else ())
    kept = {
        name: value
        for name, value in resource.items()
        if name not in left_out and not (value is None and name in form.not_if_null)
    }
    return {form.key: kept | _respelt(kind, resource)}


def is_understood(rule: Mapping[str, Any]) -> bool:
    """The controller has no address groups. It would open such a rule to every address."""
    return not rule.get("remote_address_group_id")


def _respelt(kind: str, resource: Mapping[str, Any]) -> ResourceDict:
    match kind:
        case "port":
            return {
                "security_groups": [{"id": each} for each in resource.get("security_groups", ())],
                "binding:profile": json.dumps(resource["binding:profile"]),
            }
        case "security_group":
            rules = filter(is_understood, resource["security_group_rules"])
            return {"security_group_rules": [r | {"protocol": _protocol(r)} for r in rules]}
        case "security_group_rule":
            return {"protocol": _protocol(resource)}
        case "qos_policy":
            return {f"{each}_rules": _qos_rules(resource, each) for each in _QOS_RULE_TYPES}
    return {}


def _protocol(rule: Mapping[str, Any]) -> str | int | None:
    """The controller knows four names, and takes a number for the rest."""
    given = rule["protocol"]
    number = int(constants.IP_PROTOCOL_MAP.get(given, given or 0))
    if rule["ethertype"] == "IPv6" and number in (1, 58):
        return "icmpv6"
    return _PROTOCOL_NAMES.get(number, number or None)


def _qos_rules(policy: Mapping[str, Any], rule_type: str) -> list[ResourceDict]:
    """The controller would take a rule for ingress to be one for egress."""
    return [
        {name: value for name, value in rule.items() if name not in ("type", "qos_policy_id")}
        | {"tenant_id": policy["tenant_id"]}
        for rule in policy["rules"]
        if rule["type"] == rule_type and rule.get("direction") != "ingress"
    ]
