"""What happens to a packet at a port: its state, port security and security groups."""

from collections.abc import Sequence

from ml2core.api import Document, constants, stored
from ml2core.inventory import DISTRIBUTED_OWNERS, Inventory, agents_of, port_fault
from ml2core.plugin.binding.model import Binding

from . import cures, groups, layout
from .doubts import Doubts, dataplane_of, drivers_of
from .packet import Packet, is_in, port_range
from .trail import Cure, Trail, label

# The ports of DHCP's clients and servers, by IP version.
_DHCP = {4: (port_range(68), port_range(67)), 6: (port_range(546), port_range(547))}


def why_unsecured(cloud: Inventory, port: Document) -> str | None:
    """Why neither port security nor groups apply."""
    if port["device_owner"].startswith("network:"):
        return f"it belongs to {port['device_owner']}"
    if port.get("port_security_enabled") is False:
        return "its port security is off"
    if not dataplane_of(cloud, drivers_of(port)).filters_ports:
        return f"the driver {drivers_of(port)[-1]} filters nothing"
    return None


def why_no_groups(cloud: Inventory, port: Document) -> str | None:
    """Why security groups do not apply to a port that has port security."""
    if "security_groups" not in port:
        return "security groups are off on the server"
    for agent in agents_of(cloud, port):
        if agent["configurations"].get("enable_security_group") is False:
            return f"the {agent['agent_type']} on {agent['host']} enforces no security groups"
    return None


class Ports:
    def __init__(
        self, cloud: Inventory, trail: Trail, doubts: Doubts, ends: Sequence[Document]
    ) -> None:
        """`ends` are the ports at the ends of the path, whose groups another's rules may name."""
        self._cloud, self._trail, self._doubts, self._ends = cloud, trail, doubts, ends
        self._checked: set[str] = set()

    def check_state(self, port: Document) -> None:
        """Each port is listed once, however often the packet and its reply cross it."""
        if port["id"] in self._checked:
            return
        self._checked.add(port["id"])
        if parent := self._cloud.get("port", stored.parent_of(port)):
            text = f"{label('port', port)} is a subport of {label('port', parent)}"
            self._trail.passed("trunk", port, text)
            self.check_state(parent)
        doubt = self._doubts.about_wiring(port, [port, layout.network_of(self._cloud, port)])
        if not port["admin_state_up"]:
            cure = cures.enable("port", port)
            self._trail.stopped("port", port, f"{self._name(port)} is disabled", cure, doubt)
            if Binding.of(port).is_bound or layout.router_of(self._cloud, port):
                return
        if not (parent and port_fault(self._cloud, parent)):
            self._check_binding(port | {"admin_state_up": True}, doubt)

    def _name(self, port: Document) -> str:
        if router := layout.router_of(self._cloud, port):
            network = label("network", layout.network_of(self._cloud, port))
            return f"the port of {label('router', router)} on {network}"
        return label("port", port)

    def _check_binding(self, port: Document, doubt: str | None) -> None:
        binding, name = Binding.of(port), self._name(port)
        fault, blocks = port_fault(self._cloud, port), stored.blocks_of(port)
        if port["device_owner"] in DISTRIBUTED_OWNERS:
            doubt = "only a copy on the sender's host answers, and no host reports its copy"
            self._trail.passed("binding", port, f"hosts have their own copies of {name}", doubt)
            return
        if not fault:
            where = f" on host {binding.host}" if binding.host else ""
            self._trail.passed("binding", port, f"{name} is up{where}", doubt)
            return
        if not binding.is_bound:
            doubt = self._why_wired_anyway(port)
        elif port["status"] == constants.PORT_STATUS_BUILD:
            doubt = "its agent is at work on it; ask again in a moment"
        elif blocks and constants.L2_AGENT_ENTITY not in blocks:
            doubt = f"it may be wired while {' and '.join(blocks)} has not finished"
        elif agents_of(self._cloud, port):
            # An agent reports each port that it wires, so this one is not, whatever it has missed.
            doubt = None
        cure = Cure(advice=f"`ml2 explain {port['id']}` says what the port is waiting for.")
        self._trail.stopped("binding", port, f"{name} is down: {fault}", cure, doubt)

    def _why_wired_anyway(self, port: Document) -> str | None:
        """For an unbound port. One that no VM has is on no host."""
        if port["device_id"] and not port["binding:host_id"]:
            for name, driver in self._cloud.drivers.items():
                if driver.dataplane and not driver.dataplane.needs_binding:
                    return f"the backend of {name} wires it on any host that has its device"
        return None

    def send(self, port: Document, packet: Packet) -> None:
        self.check_state(port)
        if (
            packet.version == 6
            and dataplane_of(self._cloud, drivers_of(port)).agent_finds_neighbours
        ):
            for agent in (each for each in agents_of(self._cloud, port) if not each["alive"]):
                text = f"the {agent['agent_type']} on {agent['host']} is dead"
                doubt = (
                    "without that agent, a VM reaches only the IPv6 neighbours that it remembers"
                )
                self._trail.passed("agent", agent, text, doubt)
        if self._is_secured(port):
            self._check_source(port, packet)
            self._check_groups(port, packet, "egress")

    def receive(self, port: Document, packet: Packet) -> None:
        self.check_state(port)
        if self._is_secured(port):
            self._check_groups(port, packet, "ingress")

    def lets_out(self, port: Document, packet: Packet) -> bool:
        """Whether it is unfiltered, or a stateful rule allows this. No hop is listed."""
        cloud, dataplane = self._cloud, dataplane_of(self._cloud, drivers_of(port))
        if why_unsecured(cloud, port) or why_no_groups(cloud, port):
            return True
        stateful = (each for each in groups.groups_of(cloud, port) if each.get("stateful", True))
        rules = groups.rules_of(stateful, "egress")
        return any(groups.allows(cloud, rule, packet, dataplane) for rule in rules)

    def _is_secured(self, port: Document) -> bool:
        if reason := why_unsecured(self._cloud, port):
            text = f"{label('port', port)} is not filtered, since {reason}"
            self._trail.passed("port security", port, text)
        return reason is None

    def _check_source(self, port: Document, packet: Packet) -> None:
        trail, name, source = self._trail, label("port", port), packet.source
        doubt = self._doubts.about_filter(port, [port])
        pairs = [p for p in port["allowed_address_pairs"] if is_in(source, p["ip_address"])]
        macs = {each["mac_address"] for each in pairs}
        if _is_dhcp(packet, from_client=False):
            cure = Cure(advice="Only a port without port security may be a DHCP server.")
            trail.stopped("port security", port, f"{name} may not answer DHCP", cure, doubt)
        elif source in layout.addresses_of(port):
            trail.passed("port security", port, f"{source} is an address of {name}", doubt)
        elif pairs:
            if port["mac_address"] not in macs:
                doubt = f"the pair passes only if the VM sends it from the MAC address {min(macs)}"
            text = f"{source} is an allowed address pair of {name}"
            trail.passed("port security", port, text, doubt)
        else:
            text = f"{name} may not send from {source}"
            trail.stopped("port security", port, text, cures.allow_source(port, source), doubt)

    def _check_groups(self, port: Document, packet: Packet, direction: str) -> None:
        cloud, trail, name = self._cloud, self._trail, label("port", port)
        if reason := why_no_groups(cloud, port):
            trail.passed("security group", port, f"{name} is not filtered, since {reason}")
            return
        own = groups.groups_of(cloud, port)
        if packet.is_reply and all(each.get("stateful", True) for each in own):
            trail.passed("security group", port, f"a reply needs no {direction} rule at {name}")
            return
        if _is_dhcp(packet, from_client=direction == "egress"):
            trail.passed("security group", port, f"a DHCP client needs no rule at {name}")
            return
        rules = groups.rules_of(own, direction)
        named = cloud.get_all("address_group", [r.get("remote_address_group_id") for r in rules])
        doubt = self._doubts.about_filter(port, [port, *self._ends, *own, *rules, *named])
        dataplane = dataplane_of(cloud, drivers_of(port))
        verdicts = [groups.allows(cloud, rule, packet, dataplane) for rule in rules]
        if True in verdicts:
            rule = rules[verdicts.index(True)]
            group = label("group", cloud.require("security_group", rule["security_group_id"]))
            text = f"{group} of {name} allows {direction} of {groups.spell(cloud, rule)}"
            trail.passed("security group", port, text, doubt)
            return
        if None in verdicts:
            doubt = "a rule allows only some of the ports that a client picks; give --source-port"
        listed = ", ".join(label("group", each) for each in own) or "it has no security group"
        stateless = "; stateless groups need one for replies too" if packet.is_reply else ""
        text = f"no {direction} rule of {name} allows {packet} ({listed}{stateless})"
        cure = cures.allow_in_group(cloud, port, own, packet, direction)
        trail.stopped("security group", port, text, cure, doubt)


def _is_dhcp(packet: Packet, *, from_client: bool) -> bool:
    ports = packet.source_ports, packet.destination_ports
    return packet.protocol == "udp" and _DHCP[packet.version] == ports[:: 1 if from_client else -1]
