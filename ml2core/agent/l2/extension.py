"""What an extension of the L2 agent may do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ml2core.api import RequestContext, ResourceDict
from ml2core.api.datapath import Datapath, Qos

from ..extensions import AgentExtension


@dataclass(frozen=True)
class L2AgentExtensionAPI:
    #: Its `commands` run tools on the host. Only the agent calls its `apply`.
    datapath: Datapath
    #: Has the agent ask for these ports, by id, again, and run `qos_for` on them.
    refresh_ports: Callable[[Iterable[str]], None]


class L2AgentExtension(AgentExtension):
    """An extension of the L2 agent, loaded from an entry point in `ml2core.agent.l2.extensions`. A
    port's data is its device details.
    """

    def qos_for(self, context: RequestContext, ports: Sequence[ResourceDict]) -> Mapping[str, Qos]:
        """The limits and marks of these ports, by port id. The agent waits before it wires them."""
        return {}

    def handle_port(self, context: RequestContext, data: ResourceDict) -> None:
        """Called when a port has been wired or has changed, and again at each resync."""

    def delete_port(self, context: RequestContext, data: ResourceDict) -> None:
        """Called when a port has left the host. `data` has its last details."""
