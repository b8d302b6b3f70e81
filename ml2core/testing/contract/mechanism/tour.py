"""The tour: every kind of resource, and every attribute of each, changes once or more."""

import functools
from dataclasses import dataclass
from typing import Any

from ml2core.api import ResourceDict, constants

from . import changes, routing
from .guide import Guide
from .neighbours import FOREIGN
from .stage import HOST


@dataclass
class Estate:
    """What the stops of a tour have in common."""

    network: ResourceDict
    subnets: list[ResourceDict]
    groups: list[ResourceDict]
    policies: list[ResourceDict]

    @property
    def ids(self) -> tuple[list[str], list[str]]:
        """Of the groups and of the policies."""
        return [each["id"] for each in self.groups], [each["id"] for each in self.policies]


def layer_2(guide: Guide) -> None:
    if estate := new_estate(guide):
        _attributes(guide, estate)
        _other_ports(guide, estate)
        _twin_network(guide, estate)
        _bulks(guide, estate)
        _leave(guide, estate)


def services(guide: Guide) -> None:
    if estate := new_estate(guide):
        port = guide.port(estate.network, "a port in a group", security_groups=estate.ids[0][:1])
        _groups(guide, estate, port)
        _policies(guide, estate, port)
        routing.play(guide, estate.subnets, estate.ids[1])
        guide.delete("port", port, "a port in a group")
        _leave(guide, estate)


def briefly(guide: Guide) -> None:
    """For a further kind of network or port."""
    stage = guide.stage
    if network := guide.create(
        "network", {"name": "Kit-Network", **guide.case.network}, "a network"
    ):
        guide.update("network", network, changes.of_segment(network))
        port = guide.port(network, "a port")
        guide.update("port", port, [[{HOST: stage.hosts[1]}]])
        guide.update("network", network, [[{"name": "Renamed by the kit", "mtu": 1300}]])
        guide.delete("port", port, "a port")
        guide.delete("network", network, "a network")


def new_estate(guide: Guide) -> Estate | None:
    network = guide.create("network", {"name": "Kit-Network", **guide.case.network}, "a network")
    if not network:
        return None
    subnets = [guide.subnet(network, cidr) for cidr in (changes.INSIDE, changes.INSIDE_V6)]
    groups = [guide.create("security_group", {"name": "Kit"}, "a group") for _ in range(2)]
    policies = [guide.create("qos_policy", {"name": "Kit"}, "a QoS policy") for _ in range(2)]
    estate = Estate(network, *(list(filter(None, each)) for each in (subnets, groups, policies)))
    for number, policy in enumerate(estate.policies, 1):
        limit = {"qos_policy_id": policy["id"], "max_kbps": 5000 * number}
        guide.create("bandwidth_limit_rule", limit, "a bandwidth_limit_rule")
    return estate


def _leave(guide: Guide, estate: Estate) -> None:
    guide.delete("network", estate.network, "a network with its subnets")
    for group in estate.groups:
        guide.delete("security_group", group, "a group")
    for policy in estate.policies:
        guide.delete("qos_policy", policy, "a QoS policy")
    guide.stage.clear_every_kind()


def _attributes(guide: Guide, estate: Estate) -> None:
    stage, network = guide.stage, estate.network
    guide.update("network", network, changes.of_segment(network))
    if not (port := guide.port(network, "a port")):
        return
    guide.update("port", port, changes.of_binding(stage, port))
    every = changes.of_port(port, *estate.ids)
    guide.update("port", port, changes.at_once(every))
    moves = [{HOST: stage.hosts[1], "admin_state_up": False}, {HOST: port[HOST], "name": "Back"}]
    guide.update("port", port, [[*moves, {"admin_state_up": True}]])
    for agent in [each for each in stage.agents.values() if each.host == port[HOST]][:1]:
        for report in (agent.port_up, agent.port_down):
            request = functools.partial(stage.step, "update", report, port)
            guide.visit("an agent's report of a port's status", request)
    guide.update("network", network, changes.at_once(changes.of_network(network, estate.ids[1])))
    subnet = estate.subnets[0] if estate.subnets else None
    guide.update("subnet", subnet, changes.at_once(changes.of_subnet()))
    for kind, resource in (("network", network), ("subnet", subnet), ("port", port)):
        guide.update(kind, resource, changes.of_extensions(stage, kind))
        guide.tag(kind, resource)
    unusual = {"network_id": network["id"], **changes.unusual_subnet()}
    slaac = {"network_id": network["id"], "cidr": "2001:db8:2::/64", "ip_version": 6}
    slaac |= {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
    for what, attributes in (("an unusual subnet", unusual), ("a SLAAC subnet", slaac)):
        guide.create_and_delete("subnet", attributes, what)
    guide.delete("port", port, "a port")


def _other_ports(guide: Guide, estate: Estate) -> None:
    """An ordinary port joins each on its host, and leaves it alone there again."""
    network, hosts = estate.network, guide.stage.hosts
    kinds: dict[str, ResourceDict] = {
        "a port with every attribute set": changes.unusual_port(*estate.ids),
        "a port that another driver binds": {"description": FOREIGN},
        "a port with no address or owner": {"fixed_ips": [], "device_owner": "", "device_id": ""},
        "a port with no port security": {"port_security_enabled": False},
        "a port of another project": {"project_id": changes.STRANGER},
        "a port on the other host": {HOST: hosts[1]},
        "a port with no host": {HOST: ""},
        "a DHCP port": {"device_owner": constants.DEVICE_OWNER_DHCP},
    }
    updates: dict[str, changes.Series] = {
        "a port with every attribute set": [{HOST: hosts[1]}, {HOST: hosts[0]}],
        "a port that another driver binds": [{HOST: hosts[1]}, {HOST: hosts[0]}],
        "a port with no host": [{"admin_state_up": False}, {HOST: hosts[0]}],
    }
    for what, more in kinds.items():
        port, beside = guide.port(network, what, **more), f"a port beside {what}"
        guide.delete("port", guide.port(network, beside), beside)
        guide.update("port", port, [updates.get(what, [])], what)
        # The DHCP port goes with its network.
        if what != "a DHCP port":
            guide.delete("port", port, what)


def _twin_network(guide: Guide, estate: Estate) -> None:
    """Only ids are unique: names, CIDRs, addresses and MACs may be the same on two networks."""
    stage, what = guide.stage, "a disabled network with the name of another"
    attributes = {"name": "", "admin_state_up": False, "mtu": 1300, "shared": True}
    attributes |= {"port_security_enabled": False, "qos_policy_id": next(iter(estate.ids[1]), None)}
    if not (twin := guide.create("network", {**guide.case.network, **attributes}, what)):
        return
    title = "the create of a subnet with the CIDR of another"
    guide.visit(title, lambda: stage.subnet(twin, changes.INSIDE))
    same = {"mac_address": "fa:16:3e:00:53:03", "fixed_ips": [{"ip_address": "192.0.2.99"}]}
    port_what = "a port with the MAC and address of one on another network"
    for port in [guide.port(each, port_what, **same) for each in (estate.network, twin)]:
        guide.delete("port", port, port_what)
    guide.delete("network", twin, what)


def _bulks(guide: Guide, estate: Estate) -> None:
    stage, on = guide.stage, {"network_id": estate.network["id"]}
    bulks = {
        "network": [dict(guide.case.network)] * 2,
        "subnet": [on | {"cidr": f"198.18.{n}.0/24", "ip_version": 4} for n in (1, 2)],
        "port": [{**on, **stage.usual_port(guide.case)}] * 2,
    }
    for kind, items in bulks.items():
        _bulk(guide, kind, items)


def _bulk(guide: Guide, kind: str, items: list[ResourceDict]) -> None:
    """All the precommit hooks of a bulk request run before its first postcommit hook."""
    path = f"{kind}s".replace("_", "-")
    request = functools.partial(guide.stage.send, "POST", path, {f"{kind}s": items})
    made: Any = guide.visit(f"a bulk create of {kind}s", request)
    for resource in made or ():
        guide.delete(kind, resource, f"a {kind} of a bulk request")


def _groups(guide: Guide, estate: Estate, port: ResourceDict | None) -> None:
    if len(estate.groups) < 2:
        return
    used, remote = estate.ids[0]
    guide.update("security_group", estate.groups[1], changes.of_group())
    shapes = [*changes.GROUP_RULES, {"direction": "ingress", "remote_group_id": remote}]
    made = [
        guide.create("security_group_rule", {"security_group_id": used, **shape}, "a group's rule")
        for shape in shapes
    ]
    first = {"security_group_id": used, **shapes[0]}
    others = {"security_group_id": remote}, {"remote_group_id": remote}, {"remote_group_id": used}
    for variant in (*changes.RULE_VARIANTS, *others):
        what = f"a rule that differs from another only in its {next(iter(variant))}"
        guide.create_and_delete("security_group_rule", first | variant, what)
    _bulk(guide, "security_group_rule", [first | {"port_range_max": n} for n in (24, 25)])
    foreign = {"name": "Kit", "project_id": changes.STRANGER}
    guide.create_and_delete("security_group", foreign, "a group of another project")
    what = "a port in a group that a rule names"
    member = guide.port(estate.network, what, security_groups=[remote])
    moves: changes.Series = [
        {"fixed_ips": changes.addresses("192.0.2.66", "2001:db8:1::66")},
        {"allowed_address_pairs": changes.PAIRS},
        {"security_groups": []},
        {"security_groups": [used, remote]},
    ]
    guide.update("port", member, [moves], what)
    # The address of a pair may be that of several ports.
    shared = {"security_groups": [remote], "allowed_address_pairs": changes.PAIRS}
    guide.delete("port", guide.port(estate.network, what, **shared), what)
    guide.delete("port", member, what)
    for rule in made[:2]:
        guide.delete("security_group_rule", rule, "a group's rule")
    guide.delete("security_group", estate.groups.pop(), "a group that a rule names")


def _policies(guide: Guide, estate: Estate, port: ResourceDict | None) -> None:
    if len(estate.policies) < 2:
        return
    of_network, of_port = estate.ids[1]
    guide.update("network", estate.network, [[{"qos_policy_id": of_network}]])
    guide.update("port", port, [[{"qos_policy_id": of_port}]])
    guide.update("qos_policy", estate.policies[1], changes.of_policy())
    for kind, (attributes, series) in changes.QOS_RULES.items():
        # Each policy has a limit for egress already.
        direction = {"direction": "ingress"} if kind == "bandwidth_limit_rule" else {}
        rule = guide.create(
            kind, {"qos_policy_id": of_port, **attributes, **direction}, f"a {kind}"
        )
        guide.update(kind, rule, [series])
        guide.delete(kind, rule, f"a {kind}")
    what = "a network whose port has a policy of its own"
    changed: changes.Series = [{"qos_policy_id": each} for each in (None, of_port, of_network)]
    guide.update("network", estate.network, [changed], what)
    guide.update("port", port, [[{"qos_policy_id": None}]])
    what = "a port that has its network's policy"
    guide.delete("port", guide.port(estate.network, what), what)
    # That policy has only its limit, whose direction is free to change.
    for rule in guide.stage.listed("bandwidth_limit_rule", qos_policy_id=of_network):
        turns: changes.Series = [{"direction": "ingress"}, {"direction": "egress"}]
        guide.update("bandwidth_limit_rule", rule, [turns])
        guide.delete("bandwidth_limit_rule", rule, "a policy's last rule")
