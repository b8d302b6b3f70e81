"""Our base classes for agents' drivers, with the further members that Neutron's have."""

from collections.abc import Collection, Sequence

from ml2core import api
from ml2core.api import PortContext, ResourceDict, Subnet


class AgentMechanismDriverBase(api.AgentMechanismDriverBase):
    def get_subnets_from_fixed_ips(self, context: PortContext) -> list[Subnet]:
        return [
            self.core.get_subnet(context.plugin_context, address["subnet_id"])
            for address in context.current["fixed_ips"]
        ]

    def prohibit_list_supported_vnic_types(
        self, vnic_types: Sequence[str], prohibit_list: Collection[str] | None
    ) -> list[str]:
        return [name for name in vnic_types if name not in (prohibit_list or ())]

    def _insert_provisioning_block(self, context: PortContext) -> None:
        api.AgentMechanismDriverBase.update_port_precommit(self, context)

    def _possible_agents_for_port(self, context: PortContext) -> list[ResourceDict]:
        return [agent for agent in context.host_agents(self.agent_type) if agent["admin_state_up"]]


class SimpleAgentMechanismDriverBase(api.SimpleAgentMechanismDriverBase, AgentMechanismDriverBase):
    def get_supported_vif_type(self, agent: ResourceDict) -> str:
        return self.vif_type
