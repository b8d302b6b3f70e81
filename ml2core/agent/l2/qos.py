"""The `qos` extension: a port gets the limits and the mark of its policy."""

from collections.abc import Collection, Sequence

from ml2core.api import Bus, ConfigError, RequestContext, ResourceDict, constants
from ml2core.api.datapath import Qos, RateLimit
from ml2core.rpc.feeds import Name

from .extension import L2AgentExtension, L2AgentExtensionAPI

_FEED = "qos_policy"
_GATEWAYS = (constants.DEVICE_OWNER_ROUTER_GATEWAY, "network:floatingip_agent_gateway")


class QosExtension(L2AgentExtension):
    """Enforces bandwidth limits and DSCP marks."""

    def consume_api(self, agent_api: L2AgentExtensionAPI) -> None:
        self._agent = agent_api
        self._policy_ids: dict[str, str | None] = {}

    def initialize(self, connection: Bus, driver_type: str) -> None:
        if "qos" not in self._agent.datapath.features:
            raise ConfigError(f"[agent] extensions: the {driver_type} datapath cannot enforce qos")

    def qos_for(self, context: RequestContext, ports: Sequence[ResourceDict]) -> dict[str, Qos]:
        policy_ids = {port["port_id"]: _policy_id(port) for port in ports}
        self._policy_ids |= policy_ids
        tables = self.feeds.follow((_FEED, each) for each in policy_ids.values() if each)
        self._drop_unused()
        policies = {key: _to_qos(table.get("rules", ())) for (_, key), table in tables.items()}
        return {
            port_id: policies.get(policy or "", Qos()) for port_id, policy in policy_ids.items()
        }

    def delete_port(self, context: RequestContext, data: ResourceDict) -> None:
        self._policy_ids.pop(data["port_id"], None)
        self._drop_unused()

    def feed_changed(self, name: Name, items: Collection[str] | None) -> None:
        if users := [port for port, policy in self._policy_ids.items() if policy == name[1]]:
            self._agent.refresh_ports(users)

    def _drop_unused(self) -> None:
        self.feeds.keep_only((_FEED, each) for each in self._policy_ids.values() if each)


def _policy_id(port: ResourceDict) -> str | None:
    """A network's policy does not apply to the ports that serve the whole network, except its
    gateways.
    """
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
