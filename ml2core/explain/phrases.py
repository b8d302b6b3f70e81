"""The sentences that several reports share."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address

from ml2core.api import Document, ServiceUnavailable, constants, stored
from ml2core.inventory import Inventory, agent_fault, port_fault, router_agents, router_fault

from . import firewall as firewalls
from . import groups, layout, ports
from .doubts import drivers_of, firewall_backends
from .trail import label

_WHEN_DEAD = {
    constants.AGENT_TYPE_DHCP: "Its dnsmasq answers while the host is up, but learns no new port.",
    constants.AGENT_TYPE_L3: "Its routers forward while the host is up, but no change is applied.",
    constants.AGENT_TYPE_METADATA: "Requests for metadata on its host fail.",
}
_WHEN_L2_IS_DEAD = "What it has wired keeps working while the host is up, but no change is applied."


def agent(agent: Document) -> str:
    state = f"The {agent['agent_type']} on {agent['host']} is {agent_fault(agent) or 'alive'}."
    if agent["alive"]:
        return state
    return f"{state} {_WHEN_DEAD.get(agent['agent_type'], _WHEN_L2_IS_DEAD)}"


def security(cloud: Inventory, port: Document) -> Iterator[str]:
    for name in drivers_of(port)[-1:]:
        if name not in cloud.drivers or cloud.drivers[name].dataplane is None:
            yield f"ml2core cannot know whether the backend of {name} enforces the settings below."
    if reason := ports.why_unsecured(cloud, port):
        yield f"The port is not filtered, since {reason}."
        return
    pairs = ", ".join(each["ip_address"] for each in port["allowed_address_pairs"])
    yield f"Port security is on: it may send only from its own addresses{pairs and ' and '}{pairs}."
    own = groups.groups_of(cloud, port)
    if reason := ports.why_no_groups(cloud, port):
        yield f"No rules apply, since {reason}."
    elif not own:
        yield "It has no security group, so it passes only ARP, DHCP and neighbour discovery."
    else:
        for group in own:
            stateless = (
                "" if group.get("stateful", True) else " (stateless: replies need rules too)"
            )
            yield f"The {label('security group', group)}{stateless} allows:"
            for direction in ("ingress", "egress"):
                rules = [groups.spell(cloud, r) for r in groups.rules_of([group], direction)]
                yield from (f"  {direction}: {each}" for each in rules or ["nothing"])


def trunk(cloud: Inventory, port: Document) -> Iterator[str]:
    if parent := cloud.get("port", stored.parent_of(port)):
        fault = port_fault(cloud, parent)
        yield f"It is a subport of {label('port', parent)}, which is {_up_or_down(fault)}."
    if details := port.get("trunk_details"):
        tags = ", ".join(str(each["segmentation_id"]) for each in details["sub_ports"]) or "none"
        yield f"It is the parent of trunk {details['trunk_id']}. The subports' tags: {tags}."


def subnet(cloud: Inventory, subnet: Document) -> str:
    network = label("network", layout.network_of(cloud, subnet))
    return f"{label('subnet', subnet)} ({subnet['cidr']}) of {network}"


def gateway(cloud: Inventory, subnet: Document) -> Iterator[str]:
    start, address = f"Subnet {subnet['cidr']}", subnet["gateway_ip"]
    if not address:
        yield f"{start} has no gateway."
    elif holders := layout.holders(cloud, subnet["network_id"], ip_address(address)):
        router = layout.router_of(cloud, holders[0])
        holder = label("router", router) if router else label("port", holders[0])
        yield f"{start} has the gateway {address}, which is {holder}."
    elif layout.reaches_outside(layout.network_of(cloud, subnet)):
        yield f"{start} has the gateway {address}, which must be outside the cloud."
    else:
        yield f"{start} has the gateway {address}, but no router is there."
    yield from (
        f"  host route: {r['destination']} via {r['nexthop']}" for r in subnet["host_routes"]
    )


def dhcp(
    cloud: Inventory, subnets: Sequence[Document], agents: Sequence[Document]
) -> Iterator[str]:
    own = [name for name, d in cloud.drivers.items() if d.dataplane and d.dataplane.answers_dhcp]
    if not any(each["enable_dhcp"] for each in subnets):
        yield "DHCP is off."
    elif agents:
        yield f"DHCP runs on {', '.join(each['host'] for each in agents)}."
        yield from (f"  {agent(each)}" for each in agents)
    elif own:
        yield f"The backend of {own[0]} answers DHCP for the ports that it binds."
    else:
        yield "DHCP is on, but no DHCP agent serves the network."


def router(cloud: Inventory, router: Document) -> Iterator[str]:
    name, hosts = label("router", router), ", ".join(router.get("_hosts", ()))
    if fault := router_fault(cloud, router):
        yield f"The {name} is down: {fault}."
    if cloud.routing_driver:
        yield f"The {name} runs in the backend of {cloud.routing_driver}."
        yield from _gateway_hosts(cloud, router)
    elif hosts:
        yield f"The {name} runs on {hosts}."
    yield from (f"  {agent(each)}" for each in router_agents(cloud, router))


def _gateway_hosts(cloud: Inventory, router: Document) -> Iterator[str]:
    try:
        agents = layout.gateway_agents(cloud, router)
    except ServiceUnavailable as error:
        yield f"  Where its gateway is cannot be known: {error}"
        return
    if agents is not None:
        yield (
            "  Its gateway is on the first of these that is up:"
            if agents
            else "  No host has its gateway."
        )
        yield from (f"    {agent(each)}" for each in agents)


def router_port(cloud: Inventory, router: Document, port: Document) -> str:
    role = "interface"
    if port is layout.gateway_of(cloud, router):
        role = f"gateway, with source NAT {'on' if layout.has_snat(router) else 'off'},"
    addresses = ", ".join(map(str, layout.addresses_of(port))) or "no address"
    network = label("network", layout.network_of(cloud, port))
    return (
        f"Its {role} on {network} has {addresses}, and is {_up_or_down(port_fault(cloud, port))}."
    )


def firewall(cloud: Inventory, interface: Document) -> Iterator[str]:
    if not (group := firewalls.group_at(cloud, interface)):
        return
    yield f"The {label('firewall group', group)} guards that interface, and is {group['status']}:"
    if backends := firewall_backends(cloud):
        yield f"  It is left to another backend ({', '.join(backends)}), which cannot be seen into."
    if not group["admin_state_up"]:
        yield "  It is disabled, so it drops everything."
        return
    for direction in ("ingress", "egress"):
        rules = list(map(firewalls.spell, firewalls.rules_of(cloud, group, direction)))
        yield from (f"  {direction}: {each}" for each in rules)
        yield f"  {direction}: deny {'the rest' if rules else 'everything'}"


def floating_ip(cloud: Inventory, floating: Document) -> Iterator[str]:
    start = f"Floating IP {floating['floating_ip_address']} is {floating['status']}"
    forwardings = floating.get("port_forwardings", ())
    if port := cloud.get("port", floating["port_id"]):
        yield f"{start}, and leads to {floating['fixed_ip_address']} of {label('port', port)}."
    else:
        yield f"{start}, and forwards:" if forwardings else f"{start}, and leads to no port."
    for each in forwardings:
        outer, inner = (
            each.get(f"{side}_port") or each[f"{side}_port_range"]
            for side in ("external", "internal")
        )
        yield f"  {each['protocol']} port {outer} to {each['internal_ip_address']} port {inner}"


def _up_or_down(fault: str | None) -> str:
    return f"down: {fault}" if fault else "up"
