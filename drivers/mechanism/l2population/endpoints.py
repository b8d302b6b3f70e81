"""Which tunnel endpoint a host has, for each type of network."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable

from ml2core.api import ActivePort, ResourceDict, Segment


class Endpoints:
    """Those that these agents have reported, dead agents included."""

    def __init__(self, agents: Iterable[ResourceDict], tie: str = "agent_type") -> None:
        """A living agent outranks one that it has replaced. Among equals, `tie` decides."""
        self._by_host: dict[str | None, dict[str, str]] = defaultdict(dict)
        for agent in sorted(agents, key=lambda agent: (agent["alive"], agent[tie])):
            self._by_host[agent["host"]].update(reported_by(agent))

    def of(self, host: str, segment: Segment) -> str | None:
        return self._by_host[host].get(segment["network_type"])

    def of_port(self, port: ActivePort) -> str | None:
        return self.of(port.host, port.bottom_segment)

    def of_host(self, host: str | None) -> set[str]:
        return set(self._by_host[host].values())


def reported_by(agent: ResourceDict) -> dict[str, str]:
    """Its endpoint by network type."""
    reported = agent["configurations"]
    address = reported.get("tunneling_ip")
    types = reported.get("l2pop_network_types", reported.get("tunnel_types"))
    if _is_address(address) and isinstance(types, list):
        return dict.fromkeys(map(str, types), address)
    return {}


def _is_address(value: object) -> bool:
    try:
        ipaddress.ip_address(value if isinstance(value, str) else "")
    except ValueError:
        return False
    return True
