"""A resync replays what exists as creates, and so shows a driver states that no request does."""

from .. import rules
from . import changes, routing, tour
from .guide import Guide
from .stage import HOST, Case, Stage


def play(stage: Stage, case: Case, with_services: bool) -> None:
    if stage.has_diverged:
        return
    stage.spy.withheld = (*stage.kinds, "resync")
    _build(Guide(stage, case, compares=False), with_services)
    stage.spy.withheld = ()
    for backend in ("has received no calls", "has everything already"):
        stage.report.scene = f"a resync of a backend that {backend}, on {case.title}"
        with stage.passive(rules.MATCHES):
            stage.bench.core.request_resync(stage.bench.subject)
        stage.compare()
    stage.report.scene = f"the deletes after a resync, on {case.title}"
    stage.clear_every_kind()


def _build(guide: Guide, with_services: bool) -> None:
    """Only by creates and updates, since the driver would be told of a delete."""
    if not (estate := tour.new_estate(guide)):
        return
    groups, policies = estate.ids
    port = guide.port(estate.network, "a port")
    guide.port(estate.network, "a port", **changes.unusual_port(groups, policies))
    guide.port(estate.network, "a port", **{HOST: ""})
    if not with_services:
        return
    for group in groups[:1]:
        for shape in changes.GROUP_RULES[:3]:
            guide.create("security_group_rule", {"security_group_id": group, **shape}, "a rule")
    outside = routing.external_network(guide, changes.OUTSIDE)
    if not outside or not (router := guide.create("router", {}, "a router")):
        return
    for subnet in estate.subnets:
        routing.interface(guide, "add", router, subnet_id=subnet["id"])
    settings = {"external_gateway_info": {"network_id": outside["id"]}, "routes": changes.ROUTES}
    guide.update("router", router, [[settings]])
    on = {"floating_network_id": outside["id"], "port_id": port and port["id"]}
    guide.create("floatingip", on, "a floating IP")
