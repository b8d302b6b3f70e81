"""The concurrent round: pairs of requests whose hooks may share something on the backend."""

from functools import partial

from ml2core.api import ResourceDict

from .. import rules
from . import changes
from .overlap import Overlap
from .places import MAX_PLACES
from .stage import HOST, Case, Request, Stage


def play(stage: Stage, case: Case) -> None:
    new_network = partial(stage.create, "network", case.network)
    _creates_and_deletes(stage, "network", "two networks", new_network, new_network)
    one, other = new_network(), new_network()
    if one:
        subnets = [partial(stage.subnet, one, cidr) for cidr in (changes.INSIDE, changes.OUTSIDE)]
        _creates_and_deletes(stage, "subnet", "two subnets of a network", *subnets)
        stage.subnet(one, changes.INSIDE)
        port = partial(stage.port, one, case)
        _creates_and_deletes(stage, "port", "two ports of a network on one host", port, port)
        far = partial(port, **{HOST: stage.hosts[1]})
        _creates_and_deletes(stage, "port", "ports of a network on two hosts", port, far)
        _last_and_next(stage, port)
    if one and other:
        stage.subnet(other, changes.INSIDE)
        neighbour = partial(stage.port, other, case)
        _creates_and_deletes(stage, "port", "ports of two networks on one host", port, neighbour)
    if "security_group_rule" in stage.kinds and (group := stage.create("security_group", {})):
        new_rules = [
            partial(stage.create, "security_group_rule", {"security_group_id": group["id"], **rule})
            for rule in changes.GROUP_RULES[:2]
        ]
        _creates_and_deletes(stage, "security_group_rule", "two rules of a group", *new_rules)
        if one:
            member = partial(stage.port, one, case, security_groups=[group["id"]])
            _port_and_rule(stage, member, new_rules[0])
    if stage.kinds & changes.QOS_RULES.keys() and (policy := stage.create("qos_policy", {})):
        limit = {"qos_policy_id": policy["id"], "max_kbps": 1000}
        limits = [
            partial(stage.create, "bandwidth_limit_rule", limit | {"direction": direction})
            for direction in ("ingress", "egress")
        ]
        _creates_and_deletes(stage, "bandwidth_limit_rule", "two rules of a policy", *limits)
    if one and stage.routes:
        _interfaces(stage, one)
    for kind in sorted(stage.kinds & {"security_group", "router", "qos_policy"}):
        new = partial(stage.create, kind, {})
        _creates_and_deletes(stage, kind, f"two of the kind {kind}", new, new)
    if one and "floatingip" in stage.kinds:
        _floating_ips(stage, case, one)
    stage.clear_every_kind(rules.RACES)


def _port_and_rule(stage: Stage, new_port: Request, new_rule: Request) -> None:
    title = "the creates of a port and of a rule of its group"
    for number in range(MAX_PLACES):
        (port, rule), has_stopped = _race(stage, number, title, new_port, new_rule)
        stage.delete("port", port)
        stage.delete("security_group_rule", rule)
        if not has_stopped or stage.has_diverged:
            return


def _interfaces(stage: Stage, network: ResourceDict) -> None:
    subnets = [subnet for n in (1, 2) if (subnet := stage.subnet(network, f"198.18.{n}.0/24"))]
    if len(subnets) < 2 or not (router := stage.create("router", {})):
        return
    for number in range(MAX_PLACES):
        stops = []
        for verb, change in (("add", "new"), ("remove", "lost")):
            path = f"routers/{router['id']}/{verb}_router_interface"
            requests = [partial(stage.send, "PUT", path, {"subnet_id": s["id"]}) for s in subnets]
            stops.append(_race(stage, number, f"two {change} interfaces of a router", *requests)[1])
        if not any(stops) or stage.has_diverged:
            break
    for subnet in subnets:
        stage.delete("subnet", subnet)


def _floating_ips(stage: Stage, case: Case, inside: ResourceDict) -> None:
    if not (outside := stage.create("network", {**case.network, "router:external": True})):
        return
    stage.subnet(outside, changes.OUTSIDE)
    router = stage.create("router", {"external_gateway_info": {"network_id": outside["id"]}})
    ports = [port for _ in range(2) if (port := stage.port(inside, case))]
    if not router or len(ports) < 2:
        return
    for address in ports[0]["fixed_ips"]:
        path = f"routers/{router['id']}/add_router_interface"
        stage.send("PUT", path, {"subnet_id": address["subnet_id"]})
    on = {"floating_network_id": outside["id"]}
    creates = [partial(stage.create, "floatingip", on | {"port_id": port["id"]}) for port in ports]
    _creates_and_deletes(stage, "floatingip", "two floating IPs behind a router", *creates)


def _creates_and_deletes(stage: Stage, kind: str, what: str, *creates: Request) -> None:
    for number in range(MAX_PLACES):
        made, has_stopped = _race(stage, number, f"the creates of {what}", *creates)
        deletes = [partial(stage.delete, kind, resource) for resource in made]
        _, has_stopped_too = _race(stage, number, f"the deletes of {what}", *deletes)
        if not (has_stopped or has_stopped_too) or stage.has_diverged:
            return


def _last_and_next(stage: Stage, new_port: Request) -> None:
    title, port = "the delete of a host's last port and the create of its next", new_port()
    for number in range(MAX_PLACES):
        (_, port), has_stopped = _race(
            stage, number, title, partial(stage.delete, "port", port), new_port
        )
        if not has_stopped or stage.has_diverged:
            break
    stage.delete("port", port)


def _race(
    stage: Stage, number: int, title: str, *requests: Request
) -> tuple[list[ResourceDict | None], bool]:
    """Returns the results, and whether the first request had a place of this number to stop at."""
    stage.report.scene = f"{title}, at the same time"
    overlap = Overlap(stage, number, *requests)
    with stage.passive(rules.RACES):
        results = overlap.run()
    stage.spy.suspects.clear()
    stage.compare(rules.RACES)
    return results, overlap.has_stopped
