"""Base classes for mechanism drivers that bind from what a host's agent reports."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from . import constants
from .contexts import PortContext, ResourceDict, Segment
from .mechanism_driver import MechanismDriver

# No VM waits to boot on these ports, so they become ACTIVE with no provisioning block.
_UNBLOCKED_OWNERS = (
    "",
    constants.DEVICE_OWNER_DHCP,
    constants.DEVICE_OWNER_FLOATING_IP,
    constants.DEVICE_OWNER_ROUTER_GATEWAY,
    constants.DEVICE_OWNER_ROUTER_INTERFACE,
)


class AgentMechanismDriverBase(MechanismDriver, ABC):
    """A mechanism driver that offers each segment to each live agent of one type on the port's
    host.
    """

    def __init__(self, agent_type: str, supported_vnic_types: Sequence[str] | None = None) -> None:
        self.agent_type = agent_type
        self.supported_vnic_types = list(supported_vnic_types or [constants.VNIC_NORMAL])

    @property
    def connectivity(self) -> str:
        return "l2"

    @abstractmethod
    def try_to_bind_segment_for_agent(
        self, context: PortContext, segment: Segment, agent: ResourceDict
    ) -> bool:
        """Call `context.set_binding` and return True, or `context.decline` and return False."""

    def bind_port(self, context: PortContext) -> None:
        vnic_type = context.current["binding:vnic_type"]
        if vnic_type not in self.supported_vnic_types:
            supported = ", ".join(self.supported_vnic_types)
            context.decline(f"it does not bind VNIC type {vnic_type}; it binds {supported}")
            return
        agents = context.host_agents(self.agent_type)
        if not agents:
            context.decline(f"host {context.host} has no {self.agent_type}")
        for agent in agents:
            if not agent["alive"]:
                context.decline(
                    f"the {self.agent_type} on host {context.host} is dead; "
                    f"its last heartbeat was at {agent['heartbeat_timestamp']} UTC"
                )
                continue
            for segment in context.segments_to_bind:
                if self.try_to_bind_segment_for_agent(context, segment, agent):
                    return

    def update_port_precommit(self, context: PortContext) -> None:
        """Keep a port that is being bound to such an agent from becoming ACTIVE until the agent has
        wired it.
        """
        port = context.current
        if (
            context.binding_levels
            and not context.original_binding_levels
            and context.status != constants.PORT_STATUS_ACTIVE
            and port["device_owner"] not in _UNBLOCKED_OWNERS
            and port["binding:vnic_type"] in self.supported_vnic_types
            and context.host_agents(self.agent_type)
        ):
            self.core.add_provisioning_component(
                context.plugin_context, port["id"], "port", constants.L2_AGENT_ENTITY
            )


class SimpleAgentMechanismDriverBase(AgentMechanismDriverBase):
    """A mechanism driver that binds a segment if the agent carries its type and, for flat and VLAN,
    its network.
    """

    #: What the agent's own configuration calls an entry of `get_mappings`.
    mapping_name = "mapping"

    def __init__(
        self,
        agent_type: str,
        vif_type: str,
        vif_details: Mapping[str, Any],
        supported_vnic_types: Sequence[str] | None = None,
        vnic_type_prohibit_list: Collection[str] | None = None,
    ) -> None:
        super().__init__(agent_type, supported_vnic_types)
        self.vif_type = vif_type
        self.vif_details = dict(vif_details)
        self.supported_vnic_types = [
            name
            for name in self.supported_vnic_types
            if name not in (vnic_type_prohibit_list or ())
        ]

    @abstractmethod
    def get_allowed_network_types(self, agent: ResourceDict) -> Collection[str]:
        """The network types that this agent carries."""

    @abstractmethod
    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        """The agent's devices, by physical network."""

    def get_standard_device_mappings(self, agent: ResourceDict) -> Mapping[str, list[str]]:
        return {
            physical: devices if isinstance(devices, list) else [devices]
            for physical, devices in self.get_mappings(agent).items()
        }

    def physnet_in_mappings(self, physnet: str, mappings: Mapping[str, Any]) -> bool:
        """Override it if the keys of `get_mappings` are not plain names."""
        return physnet in mappings

    def get_vif_type(self, context: PortContext, agent: ResourceDict, segment: Segment) -> str:
        return self.vif_type

    def get_vif_details(
        self, context: PortContext, agent: ResourceDict, segment: Segment
    ) -> dict[str, Any]:
        return dict(self.vif_details)

    def check_segment_for_agent(self, segment: Segment, agent: ResourceDict) -> bool:
        return self._obstacle(segment, agent) is None

    def try_to_bind_segment_for_agent(
        self, context: PortContext, segment: Segment, agent: ResourceDict
    ) -> bool:
        if not self.check_segment_for_agent(segment, agent):
            context.decline(
                self._obstacle(segment, agent)
                or f"the {self.agent_type} on host {context.host} cannot carry the "
                f"{segment['network_type']} segment"
            )
            return False
        context.set_binding(
            segment["id"],
            self.get_vif_type(context, agent, segment),
            self.get_vif_details(context, agent, segment),
        )
        return True

    def _obstacle(self, segment: Segment, agent: ResourceDict) -> str | None:
        host, network_type = agent["host"], segment["network_type"]
        carried = self.get_allowed_network_types(agent)
        if network_type not in carried:
            return f"host {host} does not carry {network_type}; it carries {_listed(carried)}"
        if network_type in ("flat", "vlan"):
            physical, mappings = str(segment["physical_network"]), self.get_mappings(agent)
            if not self.physnet_in_mappings(physical, mappings):
                return (
                    f"host {host} has no {self.mapping_name} for {physical}; "
                    f"it has {_listed(mappings)}"
                )
        return None


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)) or "none"
