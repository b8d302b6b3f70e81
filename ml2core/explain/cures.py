"""The `openstack` commands that take a packet past a filter. They name resources by id."""

import hashlib
from collections.abc import Sequence
from ipaddress import ip_network

from ml2core.api import Document
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory

from .packet import Packet
from .trail import Cure, label


def owned_like(resource: Document) -> list[str]:
    """The option that puts a new resource in this one's project, whoever runs the command."""
    return [f"--project={resource['project_id']}"] if resource["project_id"] else []


def enable(kind: str, resource: Document) -> Cure:
    return Cure([[*kind.split(), "set", "--enable", resource["id"]]])


def allow_source(port: Document, source: Address) -> Cure:
    return Cure([["port", "set", "--allowed-address", f"ip-address={source}", port["id"]]])


def allow_in_group(
    cloud: Inventory, port: Document, groups: Sequence[Document], packet: Packet, direction: str
) -> Cure:
    """The narrowest rule, in a group of the port's own project. A port without one gets one."""
    remote = packet.source if direction == "ingress" else packet.destination
    rule: list[object] = ["security", "group", "rule", "create", f"--{direction}"]
    rule += ["--ethertype", f"IPv{packet.version}", "--remote-ip", ip_network(remote)]
    if packet.protocol == "icmp":
        rule += ["--protocol", "icmp" if packet.version == 4 else "ipv6-icmp"]
        rule += ["--icmp-type", packet.icmp_type]
    else:
        rule += ["--protocol", packet.protocol, "--dst-port", _span(packet.destination_ports)]
    if own := [each for each in groups if each["project_id"] == port["project_id"]]:
        advice = f"The new rule applies to every port in {label('group', own[0])}."
        return Cure([[*rule, own[0]["id"]]], advice)
    name = unused_name(cloud, "security_group", f"for-port-{port['id']}")
    stateless = [] if all(each.get("stateful", True) for each in groups) else ["--stateless"]
    return Cure(
        [
            ["security", "group", "create", *owned_like(port), *stateless, name],
            ["port", "set", "--security-group", name, port["id"]],
            [*rule, name],
        ],
        "The new group also has the default rules, which usually let its port send anything.",
    )


def allow_in_firewall(cloud: Inventory, group: Document, packet: Packet, direction: str) -> Cure:
    """The narrowest rule, put first in the policy. A group without that policy gets one."""
    policy = cloud.get("firewall_policy", group[f"{direction}_firewall_policy_id"])
    owner = policy or group
    digest = hashlib.sha256(f"{owner['id']} {direction} {packet}".encode()).hexdigest()[:12]
    name = unused_name(cloud, "firewall_rule", f"allow-{digest}")
    # What a shared resource uses must be shared too.
    like = [*owned_like(owner), *(["--share"] if owner["shared"] else [])]
    rule: list[object] = ["firewall", "group", "rule", "create", *like, "--action", "allow"]
    rule += ["--ip-version", packet.version, "--protocol", packet.protocol]
    rule += ["--source-ip-address", packet.source, "--destination-ip-address", packet.destination]
    if packet.protocol != "icmp":
        rule += ["--destination-port", _span(packet.destination_ports)]
    if policy:
        add = ["firewall", "group", "policy", "add", "rule", policy["id"], name]
        advice = f"The new rule applies to every group that has {label('policy', policy)}."
        return Cure([[*rule, name], add], advice)
    new = unused_name(cloud, "firewall_policy", f"{direction}-of-{group['id']}")
    return Cure(
        [
            [*rule, name],
            ["firewall", "group", "policy", "create", *like, new],
            ["firewall", "group", "policy", "add", "rule", new, name],
            ["firewall", "group", "set", f"--{direction}-firewall-policy", new, group["id"]],
        ]
    )


def unused_name(cloud: Inventory, kind: str, name: str) -> str:
    """Later commands find a new resource by its name, so nothing else may have that name."""
    while cloud.find(kind, name=[name]):
        name += "-2"
    return name


def _span(ports: range) -> str:
    return str(ports[0]) if len(ports) == 1 else f"{ports[0]}:{ports[-1]}"
