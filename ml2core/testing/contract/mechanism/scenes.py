"""The scenarios that a mechanism driver is run through. The spy and the stage do most of the
checks.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ml2core.api import PortContext, constants

from .. import rules
from . import tour
from .guide import Guide
from .neighbours import BELOW, FOREIGN, NO_FALLBACK
from .stage import HOST, Case, Stage

_TYPE, _PHYSICAL = "provider:network_type", "provider:physical_network"
_UNKNOWN_LINK = {"switch_id": "00:00:5e:00:53:01", "switch_info": "unknown", "port_id": "1"}
_ODD_PORTS: dict[str, dict[str, Any]] = {
    "a port with no host": {HOST: "", "device_owner": "", "device_id": "", "name": ""},
    "a port with no IP address": {"fixed_ips": []},
    "a port that another driver binds": {"description": FOREIGN},
    "a port on an unknown host": {HOST: "unknown-host", "description": NO_FALLBACK},
    "a disabled DHCP port": {"device_owner": constants.DEVICE_OWNER_DHCP, "admin_state_up": False},
    "a port whose upper level another driver binds": {"description": BELOW},
}
_OTHER_VNICS: dict[str, dict[str, Any]] = {
    "a direct port": {"binding:vnic_type": "direct"},
    "a bare-metal port with no profile": {"binding:vnic_type": "baremetal"},
    "a bare-metal port on an unknown switch": {
        "binding:vnic_type": "baremetal",
        "binding:profile": {"local_link_information": [_UNKNOWN_LINK]},
    },
}


def usual_cases(stage: Stage) -> Iterator[Case]:
    """An ordinary port on each kind of network. The server refuses a type that is not loaded."""
    vlan = {_TYPE: "vlan", _PHYSICAL: stage.physical_networks[0]}
    for network in stage.contract.networks:
        yield Case(f"the network {dict(network)}", network)
    yield Case("a vxlan network", {_TYPE: "vxlan"})
    yield Case("a vlan network", vlan)
    yield Case("a flat network", {_TYPE: "flat", _PHYSICAL: "physnet1", "router:external": True})
    for network_type in ("local", "gre", "geneve"):
        yield Case(f"a {network_type} network", {_TYPE: network_type})
    last = vlan | {_PHYSICAL: stage.physical_networks[-1]}
    yield Case("a network of several segments", {"segments": [{_TYPE: "vxlan"}, vlan, last]})
    yield Case("a vlan network on another physical network", last)


def life(stage: Stage, case: Case, title: str = "") -> None:
    """Each hook at least once."""
    with stage.network(case, title) as network:
        if network:
            port = stage.port(network, case)
            stage.update("port", port, {HOST: stage.hosts[1], "name": "Moved by the kit"})
            stage.update("network", network, {"name": "Renamed by the kit"})
            for subnet in stage.stored("subnet"):
                stage.update("subnet", subnet, {"name": "Renamed by the kit"})


def described_ports(stage: Stage, cases: list[Case]) -> None:
    for port in stage.contract.ports:
        offers_before = len(stage.spy.offers)
        for case in cases:
            life(
                stage,
                described := Case(f"the port {dict(port)} on {case.title}", case.network, port),
            )
            if described in stage.own:
                stage.report.check(rules.DESCRIBED, True)
                break
        else:
            reasons = [r for offer in stage.spy.offers[offers_before:] for r in offer.reasons]
            said = "; ".join(dict.fromkeys(reasons)) or stage.bench.refusal or "it gave no reason"
            stage.report.scene = ""
            stage.report.fault(rules.DESCRIBED, "bind_port", f"did not bind {dict(port)}: {said}")


def oddities(stage: Stage, case: Case) -> None:
    with stage.network(case, "with odd subnets") as network:
        if not network:
            return
        bare = stage.subnet(network, "2001:db8::/64", gateway_ip=None, enable_dhcp=False, name="")
        stage.delete("subnet", bare)
        stage.subnet(network, "2001:db8:1::/64")
        for title, attributes in _OTHER_VNICS.items():
            stage.report.scene = scene = f"{title} on {case.title}"
            stage.delete("port", stage.port(network, Case(scene, case.network, attributes)))
        for title, attributes in _ODD_PORTS.items():
            stage.report.scene = f"{title} on {case.title}"
            port = stage.port(network, case, **attributes)
            stage.update("port", port, {"name": "Renamed by the kit"})
            if "device_owner" not in attributes:
                stage.delete("port", port)
        stage.report.scene = f"the delete of {case.title} with its DHCP port"


def transparency(stage: Stage, case: Case) -> None:
    transparent = replace(case, network={**case.network, "vlan_transparent": True, "name": ""})
    with stage.network(transparent, "nameless and VLAN transparent"):
        answer = stage.bench.subject.connectivity
        is_valid = answer in ("l2", "l3", "legacy")
        stage.report.check(rules.ANSWERS, is_valid, "connectivity", f"is {answer!r}")


def shared_host(stage: Stage, case: Case) -> None:
    """Ports leave a host by each way there is, first with others staying and then as the last."""
    with stage.network(case, "with ports that share a host and leave it") as network:
        if not network:
            return
        first, second, third = (stage.port(network, case) for _ in range(3))
        stage.settle()
        agent = next(a for a in stage.agents.values() if a.host == stage.hosts[0])
        for port in filter(None, (first, second)):
            stage.step("update", agent.port_up, port)
            stage.update("port", port, {"admin_state_up": False, "fixed_ips": []})
            stage.step("update", agent.port_down, port)
            stage.update("port", port, {"admin_state_up": True, "fixed_ips": port["fixed_ips"]})
        stage.delete("port", third)
        stage.update("port", first, {HOST: stage.hosts[1]})
        stage.update("port", second, {HOST: ""})
        stage.settle()
        stage.update("port", first, {HOST: stage.hosts[0]})
        stage.delete("port", first)
        stage.settle()


def unfit_agents(stage: Stage, case: Case) -> None:
    host, report = case.port.get(HOST, stage.hosts[0]), stage.report
    agents = [agent for agent in stage.agents.values() if agent.host == host]
    if not agents or not any(offer.agent_types for offer in stage.spy.offers):
        return
    with stage.network(case, "on a host whose agent is unsuitable") as network:
        if not network:
            return

        def binds() -> bool:
            port = stage.port(network, case, description=NO_FALLBACK)
            stage.delete("port", port)
            return stage.is_own(port)

        for agent in stage.bench.search("agent", f"host={host}"):
            stage.delete("agent", agent)
        needs_agent = not binds()
        for fake in agents:
            fake.heartbeat()
            fake.die()
        if needs_agent:
            report.check(rules.AGENT, not binds(), "bind_port", "bound although the agent is dead")
        usual = [fake.configurations for fake in agents]
        asked = {key for offer in stage.spy.offers for key in offer.asked}
        unmapped = {key: {"elsewhere": "eth9"} for key in asked if key.endswith("_mappings")}
        if needs_agent and unmapped and network.get(_PHYSICAL):
            for fake in agents:
                fake.configurations = fake.configurations | unmapped
                fake.heartbeat()
            what = f"bound although the agent does not map {network[_PHYSICAL]}"
            report.check(rules.AGENT, not binds(), "bind_port", what)
        for fake, configurations in zip(agents, usual, strict=True):
            fake.configurations = configurations
            fake.heartbeat()


def rollbacks(stage: Stage, case: Case) -> None:
    stage.spy.rolls_back = True
    if stage.has_precommit:
        life(stage, case, "with each transaction rolled back once")
    stage.spy.rolls_back = False


def unseen(stage: Stage, case: Case, *kinds: str) -> None:
    stage.spy.withheld = kinds
    with stage.network(case, f"whose {' and '.join(kinds)} the driver never saw") as network:
        if network:
            stage.port(network, case)
            stage.port(network, case, **{HOST: ""})
    stage.spy.withheld = ()


def delay(stage: Stage, case: Case) -> None:
    stage.is_behind, stage.spy.rule = True, rules.LATE
    with stage.bench.insides.deferring(stage.bench.name):
        life(stage, case, "whose calls reach the driver only after it is deleted")
        stage.bench.drain()
    stage.is_behind, stage.spy.rule = False, rules.BEARS_ALL
    stage.clear()


def further_kinds(stage: Stage, case: Case) -> None:
    """What the scenes above do to networks and ports, done to groups, policies and routers.

    It follows their plain tour, so that a hook that always fails is not blamed on a delay.
    """
    spy, guide = stage.spy, Guide(stage, case, compares=False)
    spy.rolls_back, guide.aside = True, ", with each transaction rolled back once"
    if stage.has_precommit:
        tour.services(guide)
    spy.rolls_back, guide.aside = False, ", for which the driver gets only deletes"
    spy.withheld = tuple(stage.kinds)
    tour.services(guide)
    spy.withheld, guide.aside = (), ", whose calls reach the driver only after it is deleted"
    stage.is_behind, spy.rule = True, rules.LATE
    with stage.bench.insides.deferring(stage.bench.name):
        tour.services(guide)
        stage.bench.drain()
    stage.is_behind, spy.rule = False, rules.BEARS_ALL
    stage.clear()


def placement(stage: Stage, case: Case) -> None:
    driver, report = stage.bench.subject, stage.report
    if (namespace := driver.resource_provider_uuid5_namespace) is None:
        return
    name = "resource_provider_uuid5_namespace"
    is_valid = isinstance(namespace, uuid.UUID) and driver.agent_type
    report.check(rules.PLACEMENT, is_valid, name, "must be a uuid.UUID, and agent_type be set")
    for agent in stage.bench.search("agent") if is_valid else ():
        # It may need keys that the kit's agent does not report.
        with contextlib.suppress(KeyError):
            found = driver.get_standard_device_mappings(agent)
            are_lists = all(isinstance(devices, list) for devices in found.values())
            where = "get_standard_device_mappings"
            report.check(rules.PLACEMENT, are_lists, where, f"returned {found!r}")

    def watch(where: str, method: Callable[[PortContext], bool], context: PortContext) -> bool:
        claims = method(context)
        report.check(rules.PLACEMENT, not claims, where, "claimed another driver's provider")
        return claims

    stage.bench.intercept(["responsible_for_ports_allocation"], watch)
    with stage.network(case, "with a port that has an allocation") as network:
        if network:
            allocation = {str(uuid.uuid4()): str(uuid.uuid4())}
            profile = {**case.port.get("binding:profile", {}), "allocation": allocation}
            stage.port(network, case, **{"binding:profile": profile})


def restart(stage: Stage, case: Case) -> None:
    namespace = stage.bench.subject.resource_provider_uuid5_namespace
    with stage.network(case, "deleted after a restart") as network:
        if network:
            stage.port(network, case)
        stage.restart()
        stage.spy.rule = rules.UNSEEN
    stage.spy.rule = rules.BEARS_ALL
    if namespace != stage.bench.subject.resource_provider_uuid5_namespace:
        stage.report.fault(rules.PLACEMENT, "The namespace", "changed with the restart")
