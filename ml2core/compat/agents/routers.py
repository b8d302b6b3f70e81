"""What Neutron's L3 agent asks, beyond the calls that it shares with ours."""

import logging
from typing import Any

from ml2core.api import Core, RequestContext, ResourceDict, RpcMethod
from ml2core.services.scheduling import Scheduler

from .census import L3, Census

LOG = logging.getLogger(__name__)

# The server has no address scopes.
_SCOPES = {"4": None, "6": None}


class RouterCalls:
    def __init__(self, core: Core, census: Census, scheduler: Scheduler) -> None:
        self._core, self._census, self._scheduler = core, census, scheduler
        self.methods = (
            self.get_host_ha_router_count,
            self.update_all_ha_network_port_statuses,
            self.get_service_plugin_list,
        )

    def get_host_ha_router_count(self, context: RequestContext, **_: Any) -> int:
        """No router here is highly available. The agent does not start without the answer."""
        return 0

    def update_all_ha_network_port_statuses(self, context: RequestContext, **_: Any) -> None:
        """There are no such ports."""

    def get_service_plugin_list(self, context: RequestContext, **_: Any) -> list[str]:
        return ["CORE", "L3_ROUTER_NAT"]

    def sync_routers(
        self, usual: RpcMethod, context: RequestContext, host: Any, router_ids: Any, **_: Any
    ) -> Any:
        """The agent removes each router that is left out, which is how it disables one."""
        if router_ids is None and isinstance(host, str):
            router_ids = self._scheduler.ids_on(host)
        routers = usual(context, host=host, router_ids=router_ids)
        if not routers or not self._census.has(L3, host):
            return routers
        return [_router(each, host) for each in routers if _may_forward(each, host)]


def _may_forward(router: ResourceDict, host: str) -> bool:
    for names in router["_required_extensions"]:
        LOG.warning(
            "Router %s needs the extension %s, which Neutron's L3 agent on %s cannot run against "
            "this server. It forwards nothing until it moves to an agent of ml2core.",
            *(router["id"], names[0], host),
        )
    return router["admin_state_up"] and not router["_required_extensions"]


def _router(router: ResourceDict, host: str) -> ResourceDict:
    gateway, forwarding = router["gw_port"], router.get("_pf_floatingips", [])
    return router | {
        # Without it, the agent turns source NAT on.
        "enable_snat": (router["external_gateway_info"] or {}).get("enable_snat", True),
        "gw_port": gateway and _port(gateway),
        "gw_port_id": gateway and gateway["id"],
        "gw_port_host": host,
        "_interfaces": [_port(each) for each in router["_interfaces"] if each["fixed_ips"]],
        "_floatingips": [f | {"fixed_ip_address_scope": None} for f in router["_floatingips"]],
        "port_forwardings_fip_set": [f"{each['floating_ip_address']}/32" for each in forwarding],
        "fip_managed_by_port_forwardings": [each["id"] for each in forwarding],
    }


def _port(port: ResourceDict) -> ResourceDict:
    lengths = {each["id"]: int(each["cidr"].partition("/")[2]) for each in port["subnets"]}
    addresses = [ip | {"prefixlen": lengths[ip["subnet_id"]]} for ip in port["fixed_ips"]]
    return port | {"fixed_ips": addresses, "address_scopes": _SCOPES}
