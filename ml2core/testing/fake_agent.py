"""An agent with no host: it reports and wires ports only when the test says so."""

from collections.abc import Callable, Mapping
from typing import Any

from ml2core.api import RequestContext, ResourceDict, constants
from ml2core.db.tables import agents
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.write import Write


class FakeAgent:
    """Made by `Cloud.agent`. Unless told otherwise it carries VXLAN and maps physnet1."""

    def __init__(
        self,
        plugin: Callable[[], Ml2Plugin],
        host: str,
        agent_type: str,
        configurations: Mapping[str, Any],
    ) -> None:
        self._plugin = plugin
        self.host = host
        self.agent_type = agent_type
        #: What the next heartbeat reports.
        self.configurations: dict[str, Any] = {
            "tunnel_types": ["vxlan"],
            "bridge_mappings": {"physnet1": "br-physnet1"},
            **configurations,
        }

    def heartbeat(self) -> str:
        """Returns "new", "alive" or "revived"."""
        state = {
            "agent_type": self.agent_type,
            "host": self.host,
            "binary": "fake-agent",
            "topic": "N/A",
            "configurations": self.configurations,
        }
        return self._plugin().agents.report_state(RequestContext(), state)

    def die(self) -> None:
        """Count as dead until the next heartbeat."""

        def age(write: Write) -> None:
            own = agents.c.host == self.host, agents.c.agent_type == self.agent_type
            for agent in write.find("agent", *own):
                write.amend("agent", agent | {"_heard_at": 0})

        self._plugin().write(RequestContext(), age)

    def port_up(self, port: ResourceDict) -> None:
        """Report the port as wired. It becomes ACTIVE unless something else blocks it."""
        entity = constants.L2_AGENT_ENTITY
        self._plugin().provisioning.complete(RequestContext(), [port["id"]], entity, self.host)

    def port_down(self, port: ResourceDict) -> None:
        status = constants.PORT_STATUS_DOWN
        self._plugin().provisioning.set_status(RequestContext(), [port["id"]], status, self.host)
