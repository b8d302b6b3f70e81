"""An agent with no host: it reports and wires ports only when the test says so."""

from collections.abc import Mapping
from typing import Any, Protocol

from ml2core.api import ResourceDict


class Listener(Protocol):
    """The server, as an agent's reports reach it."""

    def report_state(self, state: dict[str, Any]) -> str: ...

    def forget_heartbeat(self, host: str, agent_type: str) -> None: ...

    def port_up(self, port_id: str, host: str) -> None: ...

    def port_down(self, port_id: str, host: str) -> None: ...


class FakeAgent:
    """A simulated L2 agent, made by `Cloud.agent`.

    By default it carries VXLAN and maps physnet1.
    """

    def __init__(
        self,
        server: Listener,
        host: str,
        agent_type: str,
        configurations: Mapping[str, Any],
    ) -> None:
        self._server = server
        self.host = host
        self.agent_type = agent_type
        #: What the next heartbeat reports.
        self.configurations: dict[str, Any] = {
            "tunnel_types": ["vxlan"],
            "bridge_mappings": {"physnet1": "br-physnet1"},
            **configurations,
        }

    def heartbeat(self) -> str:
        """Send a heartbeat. Returns "new", "alive" or "revived"."""
        state = {
            "agent_type": self.agent_type,
            "host": self.host,
            "binary": "fake-agent",
            "topic": "N/A",
            "configurations": self.configurations,
        }
        return self._server.report_state(state)

    def die(self) -> None:
        """Count as dead until the next heartbeat."""
        self._server.forget_heartbeat(self.host, self.agent_type)

    def port_up(self, port: ResourceDict) -> None:
        """Report the port as wired. It becomes ACTIVE unless something else blocks it."""
        self._server.port_up(port["id"], self.host)

    def port_down(self, port: ResourceDict) -> None:
        self._server.port_down(port["id"], self.host)
