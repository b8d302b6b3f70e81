"""What L3 agents ask and report."""

import logging
from typing import Any, Literal

from ml2core.api import Core, Document, RequestContext, ResourceDict, Write, parsers
from ml2core.api.stored import ports_of_router
from ml2core.rpc import as_service, checked

from ..scheduling import hosts_of
from . import topology, unenforced
from .scheduler import RouterScheduler

LOG = logging.getLogger(__name__)


class Calls:
    def __init__(self, core: Core, scheduler: RouterScheduler) -> None:
        self._core, self._store, self._scheduler = core, core.store, scheduler
        self.methods = (self.get_router_ids, self.sync_routers, self.update_floatingip_statuses)

    def get_router_ids(self, context: RequestContext, host: Any, **_: Any) -> list[str]:
        return self._scheduler.ids_for(parsers.parse_value("host", parsers.text(), host))

    def sync_routers(
        self, context: RequestContext, host: Any, router_ids: Any, **_: Any
    ) -> list[ResourceDict]:
        """Those of these routers that the host should run, with their ports and floating IPs."""
        store, context = self._store, as_service(context)
        found = store.get("router", checked("router_ids", router_ids, list[str]))
        routers = [r for r in found.values() if host in hosts_of(r)]
        ports = self._ports([each for router in routers for each in ports_of_router(router)])
        floating = self._core.get_resources(
            context, "floatingip", {"router_id": [r["id"] for r in routers]}
        )
        required = self._scheduler.required_extensions([router["id"] for router in routers])
        associated = [each for each in floating if each["port_id"]]
        forwarding = [each for each in floating if each.get("port_forwardings")]
        described = [
            store.show("router", router)
            | {
                "_interfaces": [ports[each] for each in router["_interfaces"] if each in ports],
                "gw_port": ports.get(router["_gateway"]),
                "_floatingips": [f for f in associated if f["router_id"] == router["id"]],
                "_pf_floatingips": [f for f in forwarding if f["router_id"] == router["id"]],
                "_required_extensions": required[router["id"]],
            }
            for router in routers
        ]
        self._point_out_unenforced(context, host, described)
        return described

    def update_floatingip_statuses(
        self, context: RequestContext, router_id: Any, fip_statuses: Any, **_: Any
    ) -> None:
        shape = dict[str, Literal["ACTIVE", "DOWN", "ERROR"]]
        statuses = checked("fip_statuses", fip_statuses, shape)

        def work(write: Write) -> None:
            found = write.lock("floatingip", statuses).values()
            own = [each for each in found if router_id and each["router_id"] == router_id]
            write.replace("floatingip", [each | {"status": statuses[each["id"]]} for each in own])

        self._store.write(as_service(context), work)

    def _point_out_unenforced(
        self, context: RequestContext, host: str, routers: list[ResourceDict]
    ) -> None:
        """The server does it, since an agent may be too old to know what it lacks."""
        if not (users := [each for each in routers if unenforced.needed_extensions(each)]):
            return
        active = self._scheduler.extensions_on(host)
        for router in users:
            needed = unenforced.needed_extensions(router)
            for name in (each for each in needed if each not in active):
                LOG.warning(
                    "Nothing enforces the %s of router %s. Add %s to [agent] extensions of the L3 "
                    "agent on %s.",
                    *(needed[name], router["id"], name, host),
                )
                if name == unenforced.FORWARDING:
                    statuses = {each["id"]: "ERROR" for each in router["_pf_floatingips"]}
                    self.update_floatingip_statuses(context, router["id"], statuses)
                    for each in router["_pf_floatingips"]:
                        each["status"] = "ERROR"

    def _ports(self, ids: list[str]) -> dict[str, Document]:
        """Each with its `mtu`, its `subnets`, and its network's other ones as `extra_subnets`."""
        store = self._store
        ports = store.get("port", ids).values()
        networks = store.get("network", (port["network_id"] for port in ports))
        subnets = store.get("subnet", (s for n in networks.values() for s in n["subnets"]))
        described = {}
        for port in ports:
            if network := networks.get(port["network_id"]):
                own = topology.subnet_ids(port)
                views = [
                    store.show("subnet", subnets[each])
                    for each in network["subnets"]
                    if each in subnets
                ]
                described[port["id"]] = store.show("port", port) | {
                    "mtu": network["mtu"],
                    "subnets": [each for each in views if each["id"] in own],
                    "extra_subnets": [each for each in views if each["id"] not in own],
                }
        return described
