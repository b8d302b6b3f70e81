"""Why a port, a router or an agent is down. Each reason is a phrase; None means that it is up."""

from ml2core.api import Document, constants, stored
from ml2core.plugin.binding.model import Binding

from .reader import Inventory

_FIREWALL_EXTENSIONS = {"firewall", "fwaas_v2"}
#: The owners of ports that each host has its own copy of, such as OVN's metadata port.
DISTRIBUTED_OWNERS = ("network:distributed", "ovn-lb-hm:distributed")


def agent_fault(agent: Document) -> str | None:
    """What a dead agent has wired goes on working. A disabled one only gets nothing new."""
    if not agent["alive"]:
        return f"dead; last heartbeat at {agent['heartbeat_timestamp']} UTC"
    return None if agent["admin_state_up"] else "disabled"


def agents_of(cloud: Inventory, port: Document) -> list[Document]:
    """The agents on its host that belong to the drivers that bound it."""
    binding = Binding.of(port)
    drivers = [cloud.drivers.get(level["bound_driver"]) for level in binding.levels]
    types = {driver.agent_type for driver in drivers if driver}
    types.update(*(d.dataplane.other_agent_types for d in drivers if d and d.dataplane))
    return [
        each for each in cloud.find("agent", host=[binding.host]) if each["agent_type"] in types
    ]


def port_fault(cloud: Inventory, port: Document) -> str | None:
    binding = Binding.of(port)
    if not port["admin_state_up"]:
        return "disabled"
    parent = cloud.get("port", stored.parent_of(port))
    if parent and (fault := port_fault(cloud, parent)):
        return f"its trunk's parent port is down: {fault}"
    if port["status"] == constants.PORT_STATUS_ACTIVE or why_no_host(cloud, port):
        return None
    if not binding.host:
        return "not bound to a host"
    if binding.vif_type == constants.VIF_TYPE_UNBOUND:
        return f"still being bound on host {binding.host}"
    if not binding.is_bound:
        reasons = "".join(f"; {each['driver']}: {each['reason']}" for each in binding.declined)
        return f"no driver could bind it on host {binding.host}{reasons}"
    blocks = stored.blocks_of(port)
    if blocks and constants.L2_AGENT_ENTITY not in blocks:
        return f"waiting for {', '.join(blocks)}"
    dead = [each for each in agents_of(cloud, port) if not each["alive"]]
    cause = f"its {dead[0]['agent_type']} is dead" if dead else "nothing has reported it up"
    return f"not wired on host {binding.host}; {cause}"


def router_ports(cloud: Inventory, router: Document) -> list[Document]:
    """Its interfaces, and then its gateway."""
    return cloud.get_all("port", [*router.get("_interfaces", ()), router.get("_gateway")])


def router_agents(cloud: Inventory, router: Document) -> list[Document]:
    return cloud.find("agent", host=router.get("_hosts", ()), agent_type=[constants.AGENT_TYPE_L3])


def router_fault(cloud: Inventory, router: Document) -> str | None:
    """A router whose agent is dead still forwards, so that is no fault of the router."""
    if not router["admin_state_up"]:
        return "disabled"
    if not cloud.routing_driver and not router.get("_hosts"):
        return "no L3 agent runs it"
    for agent in router_agents(cloud, router):
        extensions = agent["configurations"].get("extensions") or ()
        is_guarded = cloud.find("firewall_group", ports=router.get("_interfaces", ()))
        if is_guarded and not any(name in extensions for name in _FIREWALL_EXTENSIONS):
            return f"it has a firewall, and the L3 agent on {agent['host']} lacks that extension"
    return "its status is ERROR" if router["status"] == "ERROR" else None


def why_no_host(cloud: Inventory, port: Document) -> str | None:
    """Why it works without being bound."""
    owner = port["device_owner"]
    if owner == constants.DEVICE_OWNER_FLOATING_IP:
        return "it only holds the address of a floating IP"
    if owner.startswith("network:router_") and cloud.routing_driver:
        return f"its router runs in the backend of {cloud.routing_driver}"
    return "each host that needs it has its own copy" if owner in DISTRIBUTED_OWNERS else None
