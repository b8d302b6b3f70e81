"""What a firewall group does with a packet that a router forwards."""

from ml2core.api import Document
from ml2core.inventory import Inventory

from . import cures
from .doubts import Doubts, dataplane_of, firewall_backends
from .packet import Packet, covers, is_in, port_range
from .trail import Cure, Trail, label


def group_at(cloud: Inventory, port: Document) -> Document | None:
    return next(iter(cloud.find("firewall_group", ports=[port["id"]])), None)


def rules_of(cloud: Inventory, group: Document, direction: str) -> list[Document]:
    """The enabled ones, in order."""
    policy = cloud.get("firewall_policy", group[f"{direction}_firewall_policy_id"])
    rules = cloud.get_all("firewall_rule", policy["firewall_rules"] if policy else ())
    return [each for each in rules if each["enabled"]]


def spell(rule: Document) -> str:
    """Such as "allow IPv4 tcp to 192.0.2.0/24 port 80"."""
    words = [rule["action"], f"IPv{rule['ip_version']}", rule["protocol"] or "any protocol"]
    for end, word in (("source", "from"), ("destination", "to")):
        address, ports = rule[f"{end}_ip_address"], rule[f"{end}_port"]
        if address or ports:
            words += [word, address, ports and f"port {ports}"]
    return " ".join(str(each) for each in words if each)


def matches(rule: Document, packet: Packet) -> bool | None:
    """None if it depends on the port that the client picks."""
    protocols = (None, packet.protocol, str(packet.protocol_number))
    verdicts = [rule["ip_version"] == packet.version, rule["protocol"] in protocols]
    for end, address, ports in (
        ("source", packet.source, packet.source_ports),
        ("destination", packet.destination, packet.destination_ports),
    ):
        if prefix := rule[f"{end}_ip_address"]:
            verdicts.append(is_in(address, prefix))
        if allowed := rule[f"{end}_port"]:
            verdicts.append(covers(port_range(allowed), ports))
    if False in verdicts:
        return False
    return None if None in verdicts else True


class Firewall:
    def __init__(self, cloud: Inventory, trail: Trail, doubts: Doubts) -> None:
        self._cloud, self._trail, self._doubts = cloud, trail, doubts

    def guarding(self, port: Document) -> Document | None:
        """The group that is enforced on a router's port."""
        group = group_at(self._cloud, port)
        driver = self._cloud.routing_driver
        if group and not dataplane_of(self._cloud, [driver]).has_firewall:
            self._trail.note(f"The driver {driver} does not enforce {_name(group)}.")
            return None
        return group

    def judge(
        self, router: Document, port: Document, direction: str, first: Packet, unsure: str | None
    ) -> None:
        """`first` began the connection. `unsure` says why a drop here may not be the end of it."""
        if not (group := self.guarding(port)):
            return
        trail, rules = self._trail, rules_of(self._cloud, group, direction)
        doubt = self._doubt(router, port, group, rules)
        if group["_loaded"].get(port["id"]) is False:
            cure = Cure(advice="The log of the router's L3 agent says why the rules did not load.")
            trail.stopped("firewall", group, f"{_name(group)} is in ERROR", cure, doubt)
        if not group["admin_state_up"]:
            text, cure = f"{_name(group)} is disabled", cures.enable("firewall group", group)
            trail.stopped("firewall", group, text, cure, doubt or unsure)
        rule, depends = _decide(rules, first)
        if depends:
            doubt = "a rule names some of the ports that a client picks; give --source-port"
        whose = f"the {direction} policy of {_name(group)}"
        if rule and rule["action"] == "allow":
            trail.passed("firewall", group, f"{whose} has the rule: {spell(rule)}", doubt)
            return
        text = f"no rule of {whose} matches {first}"
        if rule:
            text = f"{whose} has {label('rule', rule)}: {spell(rule)}"
        elif not group[f"{direction}_firewall_policy_id"]:
            text = f"{_name(group)} has no {direction} policy, so no connection may start"
        cure = cures.allow_in_firewall(self._cloud, group, first, direction)
        trail.stopped("firewall", group, text, cure, doubt or unsure)

    def _doubt(
        self, router: Document, port: Document, group: Document, rules: list[Document]
    ) -> str | None:
        if backends := firewall_backends(self._cloud):
            return f"firewall groups are left to another backend ({', '.join(backends)})"
        if doubt := self._doubts.about_router(router, [group, *rules]):
            return doubt
        if not self._cloud.routing_driver and port["id"] not in group["_loaded"]:
            return "the router's agent has not loaded the latest rules, so earlier ones may apply"
        return None


def _decide(rules: list[Document], packet: Packet) -> tuple[Document | None, bool]:
    """The first rule that surely matches, and whether one before it might decide otherwise."""
    possible: set[bool] = set()
    for rule in rules:
        verdict, is_allowed = matches(rule, packet), rule["action"] == "allow"
        if verdict:
            return rule, (not is_allowed) in possible
        if verdict is None:
            possible.add(is_allowed)
    return None, True in possible


def _name(group: Document) -> str:
    return label("firewall group", group)
