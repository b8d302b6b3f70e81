"""What matters about a port, a network, a router, a floating IP, an agent or an address."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ml2core.api import Document, NotFound, constants, stored
from ml2core.api.datapath import Address
from ml2core.inventory import (
    Inventory,
    agents_of,
    port_fault,
    router_agents,
    router_fault,
    router_ports,
    why_no_host,
)
from ml2core.plugin.binding.explain import explain as explain_binding
from ml2core.plugin.binding.explain import spell_call, spell_segment

from . import ends, layout, nat, phrases
from .doubts import owed_calls
from .trail import label

_MOST_LISTED = 20
_SERVED = {constants.AGENT_TYPE_L3: "router", constants.AGENT_TYPE_DHCP: "network"}


@dataclasses.dataclass
class _Report:
    lines: list[str]
    agents: Sequence[Document] = ()
    #: The resources, beside the subject, whose pending calls concern it.
    related: Sequence[Document] = ()
    more: dict[str, Any] = dataclasses.field(default_factory=dict)


def describe(cloud: Inventory, word: str, kind: str | None = None) -> dict[str, Any]:
    """As `--json` shows it. `lines` has all of it, in an operator's words."""
    address = ends.as_address(word)
    # Of names that look like an address, only a port's counts.
    for each in [kind] if kind else ["port"] if address else _REPORTS:
        if resource := ends.named(cloud, each, word):
            return _describe(cloud, each, resource)
    if kind in (None, "floatingip") and address:
        return _describe_address(cloud, address)
    if kind in (None, "agent") and (agents := cloud.find("agent", host=[word])):
        parts = [_describe(cloud, "agent", each) for each in agents]
        lines = [line for part in parts for line in part["lines"]]
        return {"kind": "host", "name": word, "agents": parts, "lines": lines}
    if kind:
        raise NotFound(f"The {kind} {word} could not be found.")
    raise NotFound(
        f"Port {word} could not be found, nor a network, subnet, router, floating IP, agent or "
        "host of that id or name."
    )


def _describe(cloud: Inventory, kind: str, resource: Document) -> dict[str, Any]:
    report = _REPORTS[kind](cloud, resource)
    calls = owed_calls(cloud, [resource, *report.related])[:_MOST_LISTED]
    # A port's report has some already.
    owed = [line for line in map(spell_call, calls) if line not in report.lines]
    keys = ("id", "agent_type", "host", "alive", "admin_state_up", "heartbeat_timestamp")
    return report.more | {
        "kind": kind,
        "id": resource["id"],
        "name": resource.get("name", ""),
        "agents": [{key: agent[key] for key in keys} for agent in report.agents],
        "pending_calls": list(map(dataclasses.asdict, calls)),
        "lines": [*report.lines, *owed],
    }


def _describe_address(cloud: Inventory, address: Address) -> dict[str, Any]:
    ports = ends.users_of(cloud, address)
    if len(ports) == 1 and layout.is_floating(ports[0]):
        return _describe(cloud, "floatingip", nat.floating_ip(cloud, ports[0]))
    if len(ports) == 1:
        return _describe(cloud, "port", ports[0])
    if ports:
        lines = [f"{len(ports)} ports have {address}. Give the id of one:"]
        lines += (f"  {ends.candidates(cloud, [each])}" for each in ports)
    else:
        subnets = layout.subnets_with(cloud, address)
        lines = [f"No port has {address}." if subnets else f"{address} is outside the cloud."]
        lines += _some([f"It is in {phrases.subnet(cloud, each)}." for each in subnets])
    keys = ("id", "name", "project_id", "network_id")
    found = [{key: port[key] for key in keys} for port in ports]
    return {"kind": "address", "name": str(address), "candidates": found, "lines": lines}


def _port(cloud: Inventory, port: Document) -> _Report:
    binding = explain_binding(cloud.plugin.engine, port["id"])
    network, agents = layout.network_of(cloud, port), agents_of(cloud, port)
    subnets = layout.subnets_of(cloud, port)
    addresses = ", ".join(map(str, layout.addresses_of(port))) or "no address"
    lines = [*binding.lines, f"It is on {label('network', network)}, and has {addresses}."]
    if not binding.host and (reason := why_no_host(cloud, port)):
        # In place of the advice to give it one.
        lines[1] = f"It needs no host, since {reason}."
    lines += (phrases.agent(each) for each in agents if each["alive"])
    lines += phrases.trunk(cloud, port)
    lines += phrases.security(cloud, port)
    floating = cloud.find("floatingip", port_id=[port["id"]])
    lines += (line for each in floating for line in phrases.floating_ip(cloud, each))
    around = _services(cloud, network, subnets)
    groups = cloud.get_all("security_group", port.get("security_groups", ()))
    rules = [rule for group in groups for rule in group["security_group_rules"]]
    related = [network, *subnets, *groups, *rules, *floating, *around.related]
    more = dataclasses.asdict(binding) | {"security_group_rules": rules} | around.more
    return _Report([*lines, *around.lines], [*agents, *around.agents], related, more)


def _network(cloud: Inventory, network: Document) -> _Report:
    segments = ", ".join(map(spell_segment, stored.segments_of(network)))
    external = ", external" if layout.is_external(network) else ""
    lines = [f"{_title('Network', network)} is {segments}, MTU {network['mtu']}{external}."]
    if not network["admin_state_up"]:
        lines.append("It is disabled, which stops its DHCP. Its ports still pass traffic.")
    subnets = layout.subnets_on(cloud, network["id"])
    ports = cloud.find("port", network_id=[network["id"]])
    around = _services(cloud, network, subnets)
    carriers = {a["id"]: a for port in ports for a in agents_of(cloud, port)}.values()
    lines += [*around.lines, *_port_summary(cloud, ports)]
    lines += _some([phrases.agent(each) for each in sorted(carriers, key=lambda a: a["alive"])])
    related = [*subnets, *ports, *around.related]
    return _Report(lines, [*around.agents, *carriers], related, around.more)


def _subnet(cloud: Inventory, subnet: Document) -> _Report:
    network = layout.network_of(cloud, subnet)
    report = _services(cloud, network, [subnet])
    report.lines.insert(0, f"{_title('Subnet', subnet)} is on {label('network', network)}.")
    return report


def _services(cloud: Inventory, network: Document, subnets: Sequence[Document]) -> _Report:
    """The gateways, routers, firewalls and DHCP of some subnets."""
    lines = [line for each in subnets for line in phrases.gateway(cloud, each)]
    routers = list(layout.routers_on(cloud, network["id"]))
    for router, interface in routers:
        lines += [*phrases.router(cloud, router), *phrases.firewall(cloud, interface)]
    dhcp = cloud.find(
        "agent", host=network.get("_hosts", ()), agent_type=[constants.AGENT_TYPE_DHCP]
    )
    lines += phrases.dhcp(cloud, subnets, dhcp)
    hosts = {router["id"]: router.get("_hosts", []) for router, _ in routers}
    agents = [*dhcp, *(each for router, _ in routers for each in router_agents(cloud, router))]
    more = {"router_hosts": hosts, "dhcp_hosts": [each["host"] for each in dhcp]}
    return _Report(lines, agents, [router for router, _ in routers], more)


def _router(cloud: Inventory, router: Document) -> _Report:
    fault, ports = router_fault(cloud, router), router_ports(cloud, router)
    lines = [f"{_title('Router', router)} is {'down' if fault else 'up'}."]
    lines += phrases.router(cloud, router)
    for port in ports:
        lines += [phrases.router_port(cloud, router, port), *phrases.firewall(cloud, port)]
    if not router.get("_gateway"):
        lines.append("It has no gateway.")
    lines += (f"It routes {r['destination']} via {r['nexthop']}." for r in router["routes"])
    floating = layout.floating_ips_of(cloud, router)
    lines += _some([line for each in floating for line in phrases.floating_ip(cloud, each)])
    carriers = {a["id"]: a for port in ports for a in agents_of(cloud, port)}.values()
    lines += map(phrases.agent, carriers)
    guards = cloud.find("firewall_group", ports=[each["id"] for each in ports])
    more = {"fault": fault, "hosts": router.get("_hosts", [])}
    agents = [*router_agents(cloud, router), *carriers]
    return _Report(lines, agents, [*ports, *floating, *guards], more)


def _floating_ip(cloud: Inventory, floating: Document) -> _Report:
    lines = list(phrases.floating_ip(cloud, floating))
    report = _Report(lines, more={key: floating[key] for key in ("status", "port_id", "router_id")})
    if router := cloud.get("router", floating["router_id"]):
        lines += phrases.router(cloud, router)
        report.agents, report.related = router_agents(cloud, router), [router]
    if port := cloud.get("port", floating["port_id"]):
        lines += [f"The {label('port', port)} is {_state(cloud, port)}."]
        lines += phrases.security(cloud, port)
        for _, interface in layout.routers_on(cloud, port["network_id"]):
            lines += phrases.firewall(cloud, interface)
        report.agents = [*report.agents, *agents_of(cloud, port)]
        report.related = [*report.related, port]
        lines += map(phrases.agent, agents_of(cloud, port))
    return report


def _agent(cloud: Inventory, agent: Document) -> _Report:
    host, lines = agent["host"], [phrases.agent(agent)]
    if (extensions := agent["configurations"].get("extensions")) and isinstance(extensions, list):
        lines.append(f"Its extensions are {', '.join(map(str, extensions))}.")
    if kind := _SERVED.get(agent["agent_type"]):
        served = [each for each in cloud.find(kind) if host in each.get("_hosts", ())]
        lines.append(f"It serves {len(served)} of the cloud's {kind}s.")
        lines += _some([f"  {label(kind, each)}" for each in served])
    else:
        ports = cloud.find("port", **{"binding:host_id": [host]})
        served = [each for each in ports if agent in agents_of(cloud, each)]
        lines += _port_summary(cloud, served) if served else ()
    return _Report(lines, [agent], served, {"alive": agent["alive"], "host": host})


def _port_summary(cloud: Inventory, ports: Sequence[Document]) -> Iterator[str]:
    down = [port for port in ports if port_fault(cloud, port)]
    yield f"Its ports: {len(ports) - len(down)} up, {len(down)} down."
    yield from _some([f"  {label('port', port)} is {_state(cloud, port)}" for port in down])


def _state(cloud: Inventory, port: Document) -> str:
    fault = port_fault(cloud, port)
    return f"down: {fault}" if fault else "up"


def _title(kind: str, resource: Document) -> str:
    return f"{kind} {resource['id']}" + (f" ({resource['name']})" if resource["name"] else "")


def _some(lines: list[str]) -> list[str]:
    more = [f"  and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return [*lines[:_MOST_LISTED], *more]


#: In the order in which a name is looked for.
_REPORTS: dict[str, Callable[[Inventory, Document], _Report]] = {
    "port": _port,
    "network": _network,
    "router": _router,
    "subnet": _subnet,
    "floatingip": _floating_ip,
    "agent": _agent,
}
