"""Why a port is, or is not, bound and active."""

from dataclasses import dataclass, field

from ml2core.api import (
    BadRequest,
    BindingLevel,
    Document,
    RequestContext,
    Segment,
    constants,
    stored,
)
from ml2core.engine.engine import Engine
from ml2core.journal.backlog import Backlog, OwedCall, Selection

from .model import Binding, Declined


@dataclass(frozen=True)
class Explanation:
    id: str
    name: str
    status: str
    host: str
    vif_type: str
    binding_levels: list[BindingLevel]
    declined: list[Declined]
    provisioning_blocks: list[str]
    pending_calls: list[OwedCall]
    #: The same in an operator's words, a line each.
    lines: list[str]
    #: Those on the port's host, and the DHCP agents of its network.
    dead_agents: list[dict[str, str]] = field(default_factory=list)
    #: The hosts of its inactive bindings.
    inactive_hosts: list[str] = field(default_factory=list)


def explain(engine: Engine, id_or_name: str) -> Explanation:
    port = _find_port(engine, id_or_name)
    binding = Binding.of(port)
    # A port's calls also wait for the creates of its network and subnets.
    related = [port["id"], port["network_id"], *(ip["subnet_id"] for ip in port["fixed_ips"])]
    pending = Backlog(engine.database).calls(Selection(resource_ids=related), limit=20)
    name = f" ({port['name']})" if port["name"] else ""
    lines = [f"Port {port['id']}{name} is {port['status']}.", *_binding_lines(binding)]
    if binding.is_bound and port["status"] != constants.PORT_STATUS_ACTIVE:
        lines += _status_lines(port, binding.host)
    lines += map(_inactive_line, stored.bindings_of(port)[1:])
    dead = _dead_agents(engine, port, binding.host)
    for agent in dead:
        lines.append(
            f"The {agent['agent_type']} on {agent['host']} is dead; last heartbeat at "
            f"{agent['heartbeat_timestamp']} UTC."
        )
    if port["status"] == constants.PORT_STATUS_ACTIVE and any(
        agent["host"] == binding.host for agent in dead
    ):
        lines.append("  ACTIVE is only what its host last reported: it may pass no traffic.")
    for part in engine.kinds["port"].parts:
        lines += part.explain(port)
    lines += map(spell_call, pending)
    return Explanation(
        id=port["id"],
        name=port["name"],
        status=port["status"],
        host=binding.host,
        vif_type=binding.vif_type,
        binding_levels=binding.levels,
        declined=binding.declined,
        provisioning_blocks=port["_blocks"],
        pending_calls=pending,
        lines=lines,
        dead_agents=dead,
        inactive_hosts=[each.host for each in Binding.inactive_of(port)],
    )


def _find_port(engine: Engine, id_or_name: str) -> Document:
    ids = [id_or_name]
    if named := engine.search(RequestContext(), "port", {"name": ids}):
        ids += [port["id"] for port in named]
    found = engine.get("port", ids)
    if not found:
        raise engine.kinds["port"].resource.not_found(id_or_name)
    if id_or_name not in found and len(found) > 1:
        some = ", ".join(sorted(found)[:5])
        raise BadRequest(
            f"{len(found)} ports are called {id_or_name!r}; give an id, such as {some}"
        )
    return found.get(id_or_name) or next(iter(found.values()))


def _binding_lines(binding: Binding) -> list[str]:
    host, vif_type = binding.host, binding.vif_type
    if not host:
        return ["It is unbound, since it has no host. Set its binding:host_id."]
    if vif_type == constants.VIF_TYPE_UNBOUND:
        return [
            f"It is unbound: binding on host {host} has not finished. "
            "The server tries again by itself."
        ]
    declined = []
    for each in binding.declined:
        where = f" at level {each['level']}" if each["level"] else ""
        declined.append(f"  {each['driver']} declined{where}: {each['reason']}")
    if not binding.is_bound:
        lines = [f"No driver could bind it on host {host} (binding_failed):", *declined]
        if not declined:
            lines.append("  none of the drivers in [ml2] mechanism_drivers binds ports")
        return [*lines, "It is tried again when the port is updated, or an agent there changes."]
    levels = [
        f"  level {depth}: {level['bound_driver']} bound {spell_segment(level['bound_segment'])}"
        for depth, level in enumerate(binding.levels)
    ]
    return [f"It is bound on host {host}, with VIF type {vif_type}:", *levels, *declined]


def _inactive_line(document: Document) -> str:
    binding = Binding.of(document)
    start = f"It has an inactive binding on host {binding.host}"
    if not binding.is_bound:
        return f"{start}, which it has left. Delete that binding once the move is over."
    is_wired = document.get("status") == constants.PORT_STATUS_ACTIVE
    state = "the port is wired there" if is_wired else "no agent there has wired the port yet"
    return f"{start}, with {spell_segment(binding.segments[-1])}; {state}."


def _status_lines(port: Document, host: str) -> list[str]:
    if not port["admin_state_up"]:
        return ["It stays down, since its admin_state_up is false."]
    if port["_blocks"]:
        lines = [f"It waits for provisioning by: {', '.join(port['_blocks'])}."]
    else:
        lines = ["It waits for its agent or driver to report it up."]
    if constants.L2_AGENT_ENTITY in port["_blocks"]:
        lines.append(f"  L2 is the agent on {host}, which reports the port once it is plugged.")
    return lines


def _dead_agents(engine: Engine, port: Document, host: str) -> list[dict[str, str]]:
    network = engine.get("network", [port["network_id"]]).get(port["network_id"], {})
    filters = {"host": [host, *network.get("_hosts", ())], "alive": [False]}
    return [
        {key: agent[key] for key in ("id", "agent_type", "host", "heartbeat_timestamp")}
        for agent in engine.search(RequestContext(), "agent", filters)
        if agent["host"] == host or agent["agent_type"] == constants.AGENT_TYPE_DHCP
    ]


def spell_segment(segment: Segment) -> str:
    number, physical = segment["segmentation_id"], segment["physical_network"]
    words = [segment["network_type"], number, physical and f"on {physical}"]
    return " ".join(str(word) for word in words if word)


def spell_call(call: OwedCall) -> str:
    error = f"; last error: {call.last_error}" if call.last_error else ""
    state = f"{call.state}, {call.attempts} failed attempts{error}"
    return f"Pending call {call.id}: {call.hook} for driver {call.driver} ({state})."
