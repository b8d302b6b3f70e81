"""The tour's stops for routers, their interfaces and gateways, and floating IPs."""

from collections.abc import Sequence

from ml2core.api import ResourceDict

from . import changes
from .guide import Guide
from .stage import HOST


def play(guide: Guide, subnets: Sequence[ResourceDict], policies: Sequence[str]) -> None:
    """`subnets` are `INSIDE` and `INSIDE_V6`, on one network."""
    outside = external_network(guide, changes.OUTSIDE)
    router = guide.create("router", {"name": "Kit-Router"}, "a router")
    if not outside or not router or not subnets:
        return
    inside = {"id": subnets[0]["network_id"]}
    for subnet in subnets:
        interface(guide, "add", router, subnet_id=subnet["id"])
    # A second IPv6 subnet gets no port of its own, but joins that of the first.
    if second := guide.subnet(inside, "2001:db8:3::/64"):
        for verb in ("add", "remove"):
            interface(guide, verb, router, "an IPv6 subnet beside another", subnet_id=second["id"])
    guide.update("router", router, changes.of_router(outside["id"], policies))
    dual_stack = external_network(guide, "198.18.9.0/24", "2001:db8:4::/64")
    gateways = [
        {"external_gateway_info": {"network_id": network["id"]}}
        for network in (outside, dual_stack, outside)
        if network
    ]
    guide.update("router", router, [gateways])
    guide.tag("router", router)
    what = "a router with a gateway"
    twin = guide.create("router", {"name": "Kit-Router", **gateways[0]}, what)
    _floating_ips(guide, outside, inside, _behind(guide, twin), policies)
    unusual = {**gateways[0], "admin_state_up": False, "project_id": changes.STRANGER}
    guide.create_and_delete("router", unusual, "a disabled router of another project")
    for subnet in subnets:
        interface(guide, "remove", router, subnet_id=subnet["id"])
    guide.delete("router", router, what)


def external_network(guide: Guide, *cidrs: str) -> ResourceDict | None:
    attributes = {**guide.case.network, "router:external": True}
    if network := guide.create("network", attributes, "an external network"):
        for cidr in cidrs:
            guide.subnet(network, cidr)
    return network


def interface(guide: Guide, verb: str, router: ResourceDict, what: str = "", **body: str) -> None:
    title = f"a router's {'new' if verb == 'add' else 'lost'} interface{what and f' for {what}'}"
    guide.send(title, "PUT", f"routers/{router['id']}/{verb}_router_interface", body)


def _behind(guide: Guide, router: ResourceDict | None) -> ResourceDict | None:
    """A network with the addresses of the first, behind another router."""
    network = router and guide.create("network", guide.case.network, "a network")
    if not router or not network or not guide.subnet(network, changes.INSIDE):
        return None
    bare = {HOST: "", "device_owner": "", "device_id": "", "binding:vnic_type": "normal"}
    if port := guide.port(network, "a port for a router", **bare):
        interface(guide, "add", router, "a port that was there", port_id=port["id"])
    return network


def _floating_ips(
    guide: Guide,
    outside: ResourceDict,
    inside: ResourceDict,
    twin: ResourceDict | None,
    policies: Sequence[str],
) -> None:
    one, two, three = (f"192.0.2.{number}" for number in (51, 52, 53))
    port = guide.port(inside, "a port", fixed_ips=changes.addresses(one, two))
    other = guide.port(inside, "a port", fixed_ips=changes.addresses(three))
    if not port or not other:
        return
    on = {"floating_network_id": outside["id"]}
    to_one, to_two = ({"port_id": port["id"], "fixed_ip_address": ip} for ip in (one, two))
    first = guide.create("floatingip", on, "a floating IP")
    moves: changes.Series = [to_one, to_two, {"port_id": other["id"]}, {"port_id": None}, to_one]
    guide.update("floatingip", first, [moves, *changes.of_floating_ip(policies)])
    guide.create_and_delete("floatingip", on | to_two, "a second floating IP on a port")
    if far := twin and guide.port(twin, "a port", fixed_ips=changes.addresses(one)):
        what = "a floating IP for the same address behind another router"
        there = {"port_id": far["id"]}
        guide.create_and_delete("floatingip", on | there, what)
        guide.update("floatingip", first, [[there]], what)
    guide.create_and_delete("floatingip", on | {"port_id": other["id"]}, "a floating IP on a port")
    guide.update("floatingip", first, [[{"port_id": other["id"]}]])
    guide.delete("port", other, "a port that has a floating IP")
    guide.delete("floatingip", first, "a floating IP")
