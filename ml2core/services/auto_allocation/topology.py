"""Build and remove a project's topology, each in one write."""

from functools import partial
from typing import Any

from ml2core.api import BadRequest, Conflict, Core, Document, NotFound, RequestContext, Write

from .default_network import default_networks

#: True in the documents of a topology's network and router.
_MARK = "_auto_allocated"


class AutoAllocationFailure(Conflict):
    """Nova turns a 409 into a clean refusal, and any other error into a 500."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Deployment error: {reason}")


class Topologies:
    def __init__(self, core: Core) -> None:
        self._core = core

    def requirements(self, context: RequestContext) -> tuple[Document, list[Document]]:
        """The default external network and the default subnet pools."""
        store = self._core.store
        self._routers()
        outside = default_networks(store, store.visible("network", context))
        if not outside:
            raise AutoAllocationFailure(
                "No default router:external network. An admin must set is_default on one."
            )
        is_default = store.columns("subnetpool")["is_default"]
        pools = store.find("subnetpool", is_default, store.visible("subnetpool", context))
        if not pools:
            raise AutoAllocationFailure(
                "No default subnetpools defined. An admin must share a pool with is_default."
            )
        return outside[0], sorted(pools, key=lambda pool: pool["ip_version"])

    def provide(self, context: RequestContext, project_id: str) -> str:
        """The id of the project's network, which is made if there is none."""
        network = self._marked("network", project_id)
        network = network or self._core.store.write(context, partial(self._build, project_id))
        return str(network["id"])

    def delete(self, context: RequestContext, project_id: str) -> None:
        self._core.store.write(context, partial(self._take_down, project_id))

    def _build(self, project_id: str, write: Write) -> Document:
        write.lock_name(f"topology of {project_id}")
        if network := self._marked("network", project_id):
            return network
        outside, pools = self.requirements(write.context)
        try:
            network = _create_marked(write, "network", project_id)
            requests = [
                {
                    "name": f"auto_allocated_subnet_v{pool['ip_version']}",
                    "network_id": network["id"],
                    "project_id": project_id,
                    "ip_version": pool["ip_version"],
                    "subnetpool_id": pool["id"],
                }
                for pool in pools
            ]
            subnets = write.create("subnet", requests)
            # The router remains when its network is deleted by hand. No quota counts these, so a
            # new one each time would have no end.
            router = self._locked(write, "router", project_id)
            router = router or _create_marked(write, "router", project_id)
            if not router["external_gateway_info"]:
                gateway = {"external_gateway_info": {"network_id": outside["id"]}}
                write.update("router", router["id"], gateway)
            for subnet in subnets:
                self._routers().add_interface(write, router["id"], subnet_id=subnet["id"])
        except (BadRequest, Conflict, NotFound) as error:
            raise AutoAllocationFailure(
                f"Unable to provide a network for the project. {error.message}"
            ) from None
        return network

    def _take_down(self, project_id: str, write: Write) -> None:
        write.lock_name(f"topology of {project_id}")
        has_routers = self._core.get_service_plugin("router") is not None
        router = self._locked(write, "router", project_id) if has_routers else None
        network = self._locked(write, "network", project_id)
        if router:
            for port in write.get("port", router["_interfaces"]).values():
                if network and port["network_id"] == network["id"]:
                    self._routers().remove_interface(write, router["id"], port_id=port["id"])
            write.delete("router", router["id"])
        if network:
            write.delete("network", network["id"])

    def _marked(self, kind: str, project_id: str) -> Document | None:
        store = self._core.store
        own = store.find(kind, store.columns(kind)["project_id"] == project_id)
        return next((each for each in own if each.get(_MARK)), None)

    def _locked(self, write: Write, kind: str, project_id: str) -> Document | None:
        found = self._marked(kind, project_id)
        return found and write.lock(kind, [found["id"]]).get(found["id"])

    def _routers(self) -> Any:
        if (plugin := self._core.get_service_plugin("router")) is None:
            raise AutoAllocationFailure(
                "This server has no routers. An admin must add router to service_plugins."
            )
        return plugin


def _create_marked(write: Write, kind: str, project_id: str) -> Document:
    (made,) = write.create(kind, [{"name": f"auto_allocated_{kind}", "project_id": project_id}])
    write.amend(kind, write.get_one(kind, made["id"]) | {_MARK: True})
    return made
