"""What a driver tells `ml2 explain` about the packets that its backend carries."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Dataplane:
    """A driver's promise that its backend treats packets as the API says, but for these points.

    The defaults describe the agents of ml2core. Those about routers count only with `runs_routers`.
    """

    #: It enforces port security and security groups.
    filters_ports: bool = True
    #: A rule that names a group also matches the allowed address pairs of that group's ports.
    remote_groups_cover_pairs: bool = True
    #: Beside the driver's `agent_type`, the types of the agents that wire its ports.
    other_agent_types: tuple[str, ...] = ()
    #: A network of the type `local` does not leave its host.
    keeps_local_networks_local: bool = True
    #: A port that no driver has bound passes nothing, even if a host has its device.
    needs_binding: bool = True
    #: IPv6 neighbour discovery is answered by the host's agent, and so fails while that is dead.
    agent_finds_neighbours: bool = False
    #: It answers DHCP itself, with no agent.
    answers_dhcp: bool = False
    #: Its routers enforce firewall groups.
    has_firewall: bool = True
    #: Source NAT also covers subnets that a router reaches through other routers.
    snat_covers_routed_subnets: bool = True
    #: Its routers translate only what crosses their gateway port, on the way there and back.
    translates_only_at_gateway: bool = False
    #: A VM's packet for a forwarded port is translated at the VM's own port, if its network is on
    #: the router. Other VMs reach that port only from outside. Nothing answers a ping to such a
    #: floating IP.
    forwards_ports_at_sender: bool = False
