"""The `qos` extension: a port gets the limits and the mark of its policy."""

from collections.abc import Mapping, Sequence
from typing import Any

from ml2core.api import Bus, ConfigError, RequestContext, ResourceDict, constants
from ml2core.api.datapath import Qos, RateLimit
from ml2core.rpc.callbacks import ConsumerCallback, Resource
from ml2core.rpc.callbacks.resources import QOS_POLICY

from .extension import L2AgentExtension, L2AgentExtensionAPI

_GATEWAYS = (constants.DEVICE_OWNER_ROUTER_GATEWAY, "network:floatingip_agent_gateway")


class QosExtension(L2AgentExtension):
    """Enforces bandwidth limits and DSCP marks."""

    def consume_api(self, agent_api: L2AgentExtensionAPI) -> None:
        self._agent = agent_api
        self._policy_ids: dict[str, str | None] = {}

    def initialize(self, connection: Bus, driver_type: str) -> None:
        if "qos" not in self._agent.datapath.features:
            raise ConfigError(f"[agent] extensions: the {driver_type} datapath cannot enforce qos")

    def resource_handlers(self) -> Mapping[str | type[Resource], ConsumerCallback]:
        return {QOS_POLICY: self._policies_changed}

    def qos_for(self, context: RequestContext, ports: Sequence[ResourceDict]) -> dict[str, Qos]:
        policy_ids = {port["port_id"]: _policy_id(port) for port in ports}
        self._policy_ids |= policy_ids
        wanted = sorted(set(filter(None, policy_ids.values())))
        pulled = self.resources.bulk_pull(QOS_POLICY, {"id": wanted}) if wanted else []
        policies = {policy.id: _to_qos(policy.rules) for policy in pulled}
        return {port_id: policies.get(policy, Qos()) for port_id, policy in policy_ids.items()}

    def delete_port(self, context: RequestContext, data: ResourceDict) -> None:
        self._policy_ids.pop(data["port_id"], None)

    def _policies_changed(
        self, context: RequestContext, resource_type: str, policies: list[Any], event: str
    ) -> None:
        # Asking again, unlike using what was pushed, cannot go back to an older revision.
        changed = {policy.id for policy in policies}
        if users := [port for port, policy in self._policy_ids.items() if policy in changed]:
            self._agent.refresh_ports(users)


def _policy_id(port: ResourceDict) -> str | None:
    """A network's policy spares the ports that serve the whole network, except its gateways."""
    owner = port.get("device_owner") or ""
    spared = owner.startswith(("network:", "neutron:")) and owner not in _GATEWAYS
    return port.get("qos_policy_id") or (None if spared else port.get("qos_network_policy_id"))


def _to_qos(rules: Sequence[ResourceDict]) -> Qos:
    limits, dscp, minimum = {}, None, 0
    for rule in rules:
        # A limit of 0 is no limit.
        if rule["type"] == "bandwidth_limit" and rule["max_kbps"]:
            limit = RateLimit(rule["max_kbps"], rule.get("max_burst_kbps") or 0)
            limits[rule.get("direction", "egress")] = limit
        elif rule["type"] == "dscp_marking":
            dscp = rule["dscp_mark"]
        elif rule["type"] == "minimum_bandwidth" and rule.get("direction", "egress") == "egress":
            minimum = rule["min_kbps"]
    return Qos(limits.get("egress"), limits.get("ingress"), dscp, minimum)
