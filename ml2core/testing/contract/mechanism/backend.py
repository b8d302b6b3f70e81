"""Scenes for a driver whose backend the kit can read."""

from collections.abc import Sequence

from .. import rules
from . import dice, outages, races, resync, scenes, tour
from .bench import FURTHER_KINDS
from .guide import Guide, OutageGuide, TwoServersGuide
from .neighbours import FOREIGN, NO_FALLBACK
from .stage import HOST, Case, Stage


def examine(stage: Stage, main: Sequence[Case], cases: Sequence[Case]) -> None:
    """`main` are the cases that are surely the driver's business. The first is played in full."""
    for case in main:
        leftovers(stage, case)
    layer_2, services = Guide(stage, main[0]), Guide(stage, main[0])
    tour.layer_2(layer_2)
    if stage.routes or stage.kinds & FURTHER_KINDS.keys() or stage.bench.has_read_further:
        tour.services(services)
    if stage.kinds & FURTHER_KINDS.keys():
        scenes.further_kinds(stage, main[0])
    others = [Case(case.title, case.network, main[0].port) for case in cases]
    others = [case for case in others if case not in main and _concerns(stage, case)]
    for case in (*main[1:], *others):
        tour.briefly(Guide(stage, case))
    if stage.has_diverged:
        return
    same_id_twice(stage, [*main, *others])
    highest_ids(stage, [*main, *others])
    look_alike(stage, main[0])
    two_servers(stage, main[0], bool(services.effective))
    if stage.has_outage:
        tour.layer_2(OutageGuide(layer_2))
        if services.effective:
            tour.services(OutageGuide(services))
        outages.midway(stage, main[0], services)
    resync.play(stage, main[0], bool(services.effective))
    races.play(stage, main[0])
    several = [case for case in others if "segments" in case.network and stage.knows_segments]
    dice.play(stage, [*main, *several])


def _concerns(stage: Stage, case: Case) -> bool:
    """Whether the driver binds such a port or tells its backend of it, or may be meant to.

    `expected_backend` need not know the other kinds of network.
    """
    if case in stage.own or "segments" in case.network:
        return True
    before = stage.read_backend()
    with stage.network(case) as network:
        port = network and stage.port(network, case)
        return stage.is_own(port) or stage.read_backend() != before


def leftovers(stage: Stage, case: Case) -> None:
    with stage.network(case, "with a port that is moved and unbound") as network:
        if not network:
            return
        port = stage.port(network, case, **{HOST: ""})
        # With threads at work there is no telling when a state is final.
        unbound = None if stage.bench.has_background else stage.read_backend()
        for host in (*stage.hosts, ""):
            stage.update("port", port, {HOST: host})
            stage.compare(strict=True)
        if unbound is not None:
            stage.expect_backend(rules.CLEANS_UP, "update_port_postcommit", lambda: unbound)
        stage.delete("port", port)
        without, stage.spy.drops_bindings = stage.read_backend(), True
        stage.report.scene = f"{case.title}, with a binding that is dropped"
        stage.delete("port", stage.port(network, case, description=NO_FALLBACK))
        stage.spy.drops_bindings = False
        if unbound is not None:
            stage.expect_backend(rules.CLEANS_UP, "bind_port", lambda: without)


def same_id_twice(stage: Stage, cases: Sequence[Case]) -> None:
    """A VLAN's number is unique only within its physical network."""
    vlans = [case for case in cases if case.network.get("provider:network_type") == "vlan"]
    physical = {case.network.get("provider:physical_network"): case for case in vlans}
    if len(physical) < 2:
        return
    guide, what = Guide(stage, vlans[0]), "a network with the VLAN id of another"
    networks = [
        guide.create("network", {**case.network, "provider:segmentation_id": 777}, what)
        for case in physical.values()
    ]
    for network in networks:
        guide.delete("network", network, what)


def highest_ids(stage: Stage, cases: Sequence[Case]) -> None:
    by_type = {case.network.get("provider:network_type"): case for case in reversed(cases)}
    for network_type, number in (("vlan", 4094), ("vxlan", 2**24 - 1)):
        if case := by_type.get(network_type):
            guide, what = Guide(stage, case), f"a network with the highest id, {number}"
            attributes = {**case.network, "provider:segmentation_id": number}
            if network := guide.create("network", attributes, what):
                port_what = f"a port on {what}"
                guide.delete("port", guide.port(network, port_what), port_what)
                guide.delete("network", network, what)


def look_alike(stage: Stage, case: Case) -> None:
    """Other drivers give their ports the common vif types too."""
    with stage.network(case, "with a port that another driver gives the same VIF type") as network:
        own = network and stage.port(network, case)
        if not network or not own or own["binding:vif_type"] not in ("other", "ovs", "bridge"):
            return
        port = stage.port(network, case, description=FOREIGN)
        stage.compare()
        before, usual = stage.read_backend(), stage.rival.vif_type
        stage.rival.vif_type = own["binding:vif_type"]
        for host in ("", case.port.get(HOST, stage.hosts[0])):
            stage.update("port", port, {HOST: host})
        stage.rival.vif_type = usual
        # If nothing has changed, it is only `expected_backend` that may go by the VIF type.
        if stage.read_backend() != before:
            stage.compare()


def two_servers(stage: Stage, case: Case, with_services: bool) -> None:
    """Each process has its own instance of the driver, which gets only some changes."""
    if stage.bench.has_background:
        return
    guide = TwoServersGuide(stage, case)
    with stage.network(case, "on two servers") as network:
        if not network:
            return
        first, second = (guide.port(network, "a port") for _ in range(2))
        guide.delete("port", first, "a port")
        guide.delete("port", guide.port(network, "a port"), "a port")
        # Each server sets a value twice, and the other has changed it in between.
        moves = [{HOST: host} for host in stage.hosts[::-1]] * 2
        switches = [{"admin_state_up": is_up} for is_up in (False, True)] * 2
        guide.update("port", second, [moves, switches])
        guide.delete("port", second, "a port")
        for other in [guide.create("network", case.network, "a network") for _ in range(3)]:
            guide.delete("network", other, "a network")
        guide.update("network", network, [[{"mtu": mtu} for mtu in (1300, network["mtu"], 1300)]])
    if with_services:
        tour.services(guide)
