"""Enforce the QoS policies of floating IPs and of gateways."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import ClassVar

from ml2core.agent.l3 import L3AgentExtension, NftTable
from ml2core.api import Bus, RequestContext, ResourceDict
from ml2core.rpc.feeds import Name

from . import ruleset

_FEED = "qos_policy"

#: A policy's id, and the addresses that share its limits.
_Use = tuple[str, list[str]]


@dataclass
class _Router:
    table: NftTable
    #: The tables of the policies that it uses.
    policies: set[Name] = field(default_factory=set)
    #: Its table is known to be absent, so a router with no policy costs nothing.
    is_bare: bool = False


class _QosExtension(L3AgentExtension, ABC):
    table_name: ClassVar[str]

    @abstractmethod
    def uses(self, router: ResourceDict) -> list[_Use]:
        """The router has a gateway."""

    def initialize(self, connection: Bus, driver_type: str) -> None:
        self._routers: dict[str, _Router] = {}

    def guard_ports(self, context: RequestContext, data: ResourceDict) -> Collection[str]:
        self._enforce(data["id"])
        return ()

    def add_router(self, context: RequestContext, data: ResourceDict) -> None:
        self._enforce(data["id"])

    update_router = add_router

    def delete_router(self, context: RequestContext, data: ResourceDict) -> None:
        self._routers.pop(data["id"], None)
        self._drop_unused()

    def feed_changed(self, name: Name, items: Collection[str] | None) -> None:
        for router_id in [i for i, router in self._routers.items() if name in router.policies]:
            self._enforce(router_id)

    def _drop_unused(self) -> None:
        self.feeds.keep_only(name for each in self._routers.values() for name in each.policies)

    def _enforce(self, router_id: str) -> None:
        """If the server does not answer, the table stays as it is, and the next repair asks."""
        if not (info := self.agent_api.get_router_info(router_id)):
            return
        new = _Router(NftTable(info.commands, self.table_name))
        router, gateway = self._routers.setdefault(router_id, new), info.router["gw_port"]
        uses = self.uses(info.router) if gateway else []
        before, router.policies = router.policies, {(_FEED, policy_id) for policy_id, _ in uses}
        if before - router.policies:
            self._drop_unused()
        tables = self.feeds.follow(router.policies)
        subjects = [
            ruleset.Subject(
                [*map(IPv4Address, addresses)], tables[_FEED, policy_id].get("rules", [])
            )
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
