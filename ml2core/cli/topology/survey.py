"""Read a cloud, or one project's part of it, into cards."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ml2core.api import Document, constants, stored
from ml2core.inventory import Inventory, agent_fault, port_fault, router_agents, router_fault

from .cards import MAX_ROWS, Card, Item, Link, Picture, counted, rows_of

#: With more hosts than this, their cards list only the agents that are down.
_FEW_HOSTS = 12
_MAX_SUBNETS = 3
_HOST = "binding:host_id"
_ROLES = {
    "compute:": "VM port",
    "network:dhcp": "DHCP port",
    "network:distributed": "metadata port",
    "network:router_gateway": "gateway",
    "network:router_": "interface",
    constants.DEVICE_OWNER_FLOATING_IP: "floating IP",
    "trunk:": "subport",
}


def survey(cloud: Inventory, project_id: str | None) -> Picture:
    if project_id is None:
        networks, routers, ports = (cloud.find(kind) for kind in ("network", "router", "port"))
        subnets, floating_ips = cloud.find("subnet"), cloud.find("floatingip")
    else:
        networks, routers, ports, floating_ips = _of_project(cloud, project_id)
        subnets = cloud.get_all("subnet", [s for network in networks for s in network["subnets"]])

    subnets_of, floating_of = _by("network_id", subnets), _by("port_id", floating_ips)
    network_names = {network["id"]: _name(network) for network in networks}
    router_of = {port_id: router["id"] for router in routers for port_id in _port_ids(router)}
    # A port of a network that was made while we read waits for the next picture.
    ports = [port for port in ports if port["network_id"] in network_names]
    items, parts = {}, defaultdict(list)
    for port in ports:
        network = network_names[port["network_id"]]
        item = _port(cloud, port, network, floating_of[port["id"]], port["id"] in router_of)
        items[port["id"]] = item
        parts[router_of.get(port["id"], port["network_id"])].append(item)

    cards = {r["id"]: _router(cloud, r, parts[r["id"]]) for r in _sorted(routers)}
    attached = _by("network_id", (port for port in ports if port["id"] in router_of))
    for each in _sorted(networks):
        own = dict.fromkeys(cards[router_of[port["id"]]] for port in attached[each["id"]])
        cards[each["id"]] = _network(each, subnets_of[each["id"]], parts[each["id"]], list(own))
    links = []
    for port in sorted(ports, key=lambda port: network_names[port["network_id"]]):
        if port["id"] in router_of:
            router, card = cards[router_of[port["id"]]], cards[port["network_id"]]
            upper, lower = (card, router) if items[port["id"]].role == "gateway" else (router, card)
            links.append(Link(upper, lower, is_down=bool(items[port["id"]].fault)))

    used = {port[_HOST] for port in ports} | {h for r in routers for h in r.get("_hosts", ())}
    agents = [a for a in cloud.find("agent") if project_id is None or a["host"] in used]
    title = "All projects" if project_id is None else f"Project {project_id}"
    return Picture(title, list(cards.values()), links, _hosts(agents, ports))


def _of_project(cloud: Inventory, project_id: str) -> tuple[list[Document], ...]:
    """What it owns, all that is on its networks, and the networks that it is attached to."""
    networks, routers, ports, floating_ips = (
        cloud.find(kind, project_id=[project_id])
        for kind in ("network", "router", "port", "floatingip")
    )
    # A gateway's port and a floating IP's are in no project.
    devices = [each["id"] for each in (*routers, *floating_ips)]
    ports = _unique(
        *ports,
        *cloud.find("port", network_id=[each["id"] for each in networks]),
        *cloud.find("port", device_id=devices),
    )
    attached = [p["device_id"] for p in ports if _role(p) in ("interface", "gateway")]
    routers = _unique(*routers, *cloud.get_all("router", attached))
    networks = _unique(*networks, *cloud.get_all("network", [p["network_id"] for p in ports]))
    return networks, routers, ports, floating_ips


def _network(
    network: Document, subnets: Sequence[Document], ports: Sequence[Item], routers: Sequence[Card]
) -> Card:
    segments = [
        " ".join(
            str(each[key])
            for key in ("network_type", "physical_network", "segmentation_id")
            if each.get(key) is not None
        )
        for each in stored.segments_of(network)
    ]
    cidrs = sorted(subnet["cidr"] for subnet in subnets)
    more = [f"{len(cidrs) - _MAX_SUBNETS} more"] if len(cidrs) > _MAX_SUBNETS else []
    names = [f"router {router.item.name}" for router in routers]
    routed = names if len(names) < 2 else [counted(len(names), "router")]
    fault = None if network["status"] == "ACTIVE" else f"its status is {network['status']}"
    item = Item(
        "network",
        network["id"],
        _name(network),
        facts=[*(cidrs[:_MAX_SUBNETS] or ["no subnet"]), *more, *segments, *routed],
        details=[*cidrs, *names, f"MTU {network['mtu']}", _owner(network)],
        fault=fault if network["admin_state_up"] else "disabled",
        role="external network" if network["router:external"] else "network",
    )
    return Card(item, rows_of(ports))


def _router(cloud: Inventory, router: Document, ports: Sequence[Item]) -> Card:
    hosts = [f"on {host}" for host in router.get("_hosts", ())]
    item = Item(
        "router",
        router["id"],
        _name(router),
        facts=[f"run by {cloud.routing_driver}"] if cloud.routing_driver else hosts,
        details=[_owner(router)],
        fault=router_fault(cloud, router),
        role="router",
    )
    dead = [agent["host"] for agent in router_agents(cloud, router) if not agent["alive"]]
    warning = f"its L3 agent on {dead[0]} is dead, so changes do not reach it" if dead else None
    return Card(item, rows_of(ports), warning=warning)


def _port(
    cloud: Inventory,
    port: Document,
    network: str,
    floating_ips: Sequence[Document],
    is_routers: bool,
) -> Item:
    role, host = _role(port), port[_HOST]
    addresses = [each["ip_address"] for each in port["fixed_ips"]]
    floating = [f"floating IP {each['floating_ip_address']}" for each in floating_ips]
    address = "".join(addresses[:1]) + (f" +{len(addresses) - 1}" if len(addresses) > 1 else "")
    # The router's card already says what runs it, so show the port's network here.
    where = f"to {network}" if is_routers else host
    if role == "floating IP":
        mapped = (cloud.get("floatingip", port["device_id"]) or {}).get("fixed_ip_address")
        where = f"to {mapped}" if mapped else ""
    details = [*addresses, *floating, port["mac_address"], host, f"network {network}", _owner(port)]
    return Item(
        "port",
        port["id"],
        port["name"] or (_name(port) if role in ("VM port", "subport", "port") else role),
        facts=[address, where],
        details=[*details, f"device {port['device_id']}" if port["device_id"] else ""],
        fault=port_fault(cloud, port),
        role=role,
        host=host,
    )


def _hosts(agents: Sequence[Document], ports: Sequence[Document]) -> list[Card]:
    agents_on, ports_on = _by("host", agents), _by(_HOST, ports)
    names = sorted({*agents_on, *ports_on} - {""})
    cards = []
    for name in names:
        own = [
            Item(
                "agent",
                a["id"],
                a["agent_type"],
                details=[name],
                fault=agent_fault(a),
                role="agent",
            )
            for a in agents_on[name]
        ]
        facts = [counted(len(ports_on[name]), "port"), counted(len(own), "agent")]
        is_gone = bool(own) and not any(agent["alive"] for agent in agents_on[name])
        fault = "none of its agents is alive" if is_gone else None
        is_brief = len(names) > _FEW_HOSTS or len(own) > MAX_ROWS
        listed = [agent for agent in own if agent.fault or not is_brief]
        item = Item("host", name, name, facts, fault=fault, role="host")
        cards.append(Card(item, rows_of(listed), [agent for agent in own if agent not in listed]))
    return sorted(cards, key=lambda card: not any(row.fault for row in card.rows))


def _role(port: Document) -> str:
    owner = port["device_owner"]
    return next((role for start, role in _ROLES.items() if owner.startswith(start)), "port")


def _port_ids(router: Document) -> list[str]:
    return [*router.get("_interfaces", ()), *filter(None, [router.get("_gateway")])]


def _name(resource: Document) -> str:
    return str(resource["name"] or resource["id"][:8])


def _owner(resource: Document) -> str:
    return f"project {resource['project_id']}" if resource["project_id"] else ""


def _sorted(resources: Iterable[Document]) -> list[Document]:
    return sorted(resources, key=lambda each: (_name(each), each["id"]))


def _unique(*resources: Document) -> list[Document]:
    return list({each["id"]: each for each in resources}.values())


def _by(key: str, resources: Iterable[Document]) -> dict[str, list[Document]]:
    groups = defaultdict(list)
    for each in resources:
        groups[each.get(key) or ""].append(each)
    return groups
