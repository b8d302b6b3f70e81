"""Enforce the QoS policies of floating IPs and of gateways."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import Any, ClassVar

from ml2core.agent.l3 import L3AgentExtension, NftTable
from ml2core.api import Bus, RequestContext, ResourceDict
from ml2core.rpc.callbacks import ConsumerCallback
from ml2core.rpc.callbacks.resources import QOS_POLICY

from . import ruleset

#: A policy's id, and the addresses that share its limits.
_Use = tuple[str, list[str]]


@dataclass
class _Router:
    table: NftTable
    #: The last known rules of each policy that it uses.
    rules: dict[str, list[ResourceDict]] = field(default_factory=dict)
    #: The server must be asked for them again.
    is_stale: bool = False
    #: Its table is known to be absent, so a router with no policy costs nothing.
    is_bare: bool = False


class _QosExtension(L3AgentExtension, ABC):
    table_name: ClassVar[str]

    @abstractmethod
    def uses(self, router: ResourceDict) -> list[_Use]:
        """The router has a gateway."""

    def initialize(self, connection: Bus, driver_type: str) -> None:
        self._routers: dict[str, _Router] = {}

    def resource_handlers(self) -> Mapping[Any, ConsumerCallback]:
        return {QOS_POLICY: self._policies_changed}

    def guard_ports(self, context: RequestContext, data: ResourceDict) -> Collection[str]:
        self._enforce(data["id"], ask=False)
        return ()

    def add_router(self, context: RequestContext, data: ResourceDict) -> None:
        # After an outage of the broker, this is the only sign of a push that was lost.
        self._enforce(data["id"], ask=True)

    update_router = add_router

    def delete_router(self, context: RequestContext, data: ResourceDict) -> None:
        self._routers.pop(data["id"], None)

    def _policies_changed(
        self, context: RequestContext, _: str, policies: list[Any], event: str
    ) -> None:
        # Asking again, unlike using what was pushed, cannot go back to an older revision.
        changed = {policy.id for policy in policies}
        users = [i for i, router in self._routers.items() if not changed.isdisjoint(router.rules)]
        if users:
            self.agent_api.refresh_routers(users)

    def _enforce(self, router_id: str, *, ask: bool) -> None:
        """If the server does not answer, the table stays as it is, and the next repair asks."""
        if not (info := self.agent_api.get_router_info(router_id)):
            return
        new = _Router(NftTable(info.commands, self.table_name))
        router, gateway = self._routers.setdefault(router_id, new), info.router["gw_port"]
        uses = self.uses(info.router) if gateway else []
        wanted = {policy_id for policy_id, _ in uses}
        router.is_stale |= ask or wanted != router.rules.keys()
        if router.is_stale:
            pulled = self.resources.bulk_pull(QOS_POLICY, {"id": sorted(wanted)}) if wanted else []
            router.rules, router.is_stale = {each.id: each.rules for each in pulled}, False
        subjects = [
            ruleset.Subject([*map(IPv4Address, addresses)], router.rules.get(policy_id, []))
            for policy_id, addresses in uses
        ]
        if subjects and (
            body := ruleset.render(info.device_name(gateway["id"]), int(gateway["mtu"]), subjects)
        ):
            router.is_bare = False
            router.table.ensure(body)
        elif not router.is_bare:
            router.table.remove()
            router.is_bare = True


class FloatingIpQosExtension(_QosExtension):
    """Each floating IP has the limits of its policy, or else of its network's, to itself."""

    table_name = "fip-qos"

    def uses(self, router: ResourceDict) -> list[_Use]:
        return [
            (policy_id, [each["floating_ip_address"]])
            for each in (*router["_floatingips"], *router.get("_pf_floatingips", ()))
            if (policy_id := each.get("qos_policy_id") or each.get("qos_network_policy_id"))
        ]


class GatewayQosExtension(_QosExtension):
    """Limits what the gateway translates to its own address.

    The policy of its network is the L2 agent's to enforce, on the gateway's port.
    """

    table_name = "gateway-qos"

    def uses(self, router: ResourceDict) -> list[_Use]:
        policy_id = (router["external_gateway_info"] or {}).get("qos_policy_id")
        addresses = [ip["ip_address"] for ip in router["gw_port"]["fixed_ips"]]
        ipv4 = [each for each in addresses if ":" not in each]
        return [(policy_id, ipv4)] if policy_id and ipv4 else []
