"""What Neutron's DHCP agent asks. Unlike ours, it makes and removes its own ports."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ml2core.api import (
    Conflict,
    Core,
    Document,
    NotFound,
    RequestContext,
    ResourceDict,
    Write,
    chunks,
    constants,
    parsers,
)
from ml2core.rpc import as_service, checked
from ml2core.services.dhcp import hosting
from ml2core.services.scheduling import Scheduler, hosts_of

from .census import DHCP, Census
from .guard import Guard

_HOST = "binding:host_id"


class IpAddressGenerationFailure(Conflict):
    """An agent knows it by its class's name, and does not ask again at once."""


class DhcpCalls:
    def __init__(self, core: Core, census: Census, guard: Guard, scheduler: Scheduler) -> None:
        self._core, self._census, self._guard, self._scheduler = core, census, guard, scheduler
        self.methods = (
            self.get_active_networks_info,
            self.get_network_info,
            self.get_dhcp_port,
            self.create_dhcp_port,
            self.update_dhcp_port,
            self.release_dhcp_port,
        )

    def get_active_networks_info(
        self, context: RequestContext, host: Any, enable_dhcp_filter: Any = True, **_: Any
    ) -> list[ResourceDict]:
        """The agent stops serving each network that is left out."""
        self._guard.check_host(DHCP, host := _host(host))
        self._census.settle([DHCP])
        networks = self._core.store.get("network", self._scheduler.ids_for(host)).values()
        described = self._describe(as_service(context), networks, bool(enable_dhcp_filter))
        return [each for each in described if each["admin_state_up"]]

    def get_network_info(
        self, context: RequestContext, network_id: Any, host: Any = None, **_: Any
    ) -> ResourceDict | None:
        self._census.settle([DHCP])
        found = self._core.store.get("network", [checked("network_id", network_id, str)])
        return next(iter(self._describe(as_service(context), found.values(), True)), None)

    def get_dhcp_port(self, context: RequestContext, port_id: Any, **_: Any) -> ResourceDict:
        port_id = checked("port_id", port_id, str)
        return self._core.get_resource(as_service(context), "port", port_id)

    def create_dhcp_port(
        self, context: RequestContext, port: Any, host: Any, **_: Any
    ) -> ResourceDict | None:
        """A port that the host has already is used again, as after a reply that was lost."""
        wanted, host = _body(port), _host(host)
        network_id = checked("network_id", wanted.get("network_id"), str)

        def work(write: Write) -> Document | None:
            network = write.lock_one("network", network_id)
            if host not in hosts_of(network):
                return None
            own = _settable(wanted)
            for old in hosting.ports_of_host(self._core.store, write, network_id, host):
                # The agent sets up the addresses, once it knows the port as its own.
                own.pop("fixed_ips", None)
                return write.update("port", old["id"], own | {_HOST: host})
            own |= {"network_id": network_id, "project_id": network["project_id"], _HOST: host}
            return write.create("port", [own | {"device_owner": constants.DEVICE_OWNER_DHCP}])[0]

        return self._write_port(context, work)

    def update_dhcp_port(
        self, context: RequestContext, port_id: Any, port: Any, host: Any, **_: Any
    ) -> ResourceDict | None:
        """Change the addresses of the host's port, or give it a reserved one."""
        wanted, host, port_id = _body(port), _host(host), checked("port_id", port_id, str)

        def work(write: Write) -> Document | None:
            old = write.lock_one("port", port_id)
            network = write.get_one("network", old["network_id"])
            devices = hosting.RESERVED, hosting.device_id(network["id"], host.split(".")[0])
            if old["device_id"] not in devices or host not in hosts_of(network):
                return None
            own = _settable(wanted)
            own |= {"device_owner": constants.DEVICE_OWNER_DHCP, _HOST: host}
            return write.update("port", port_id, own)

        return self._write_port(context, work)

    def release_dhcp_port(
        self, context: RequestContext, network_id: Any, device_id: Any, **_: Any
    ) -> None:
        network_id = checked("network_id", network_id, str)
        devices = [checked("device_id", device_id, str)]

        def work(write: Write) -> None:
            if write.lock("network", [network_id]):
                for port in hosting.dhcp_ports(self._core.store, write, network_id, devices):
                    write.delete("port", port["id"])

        self._core.store.write(as_service(context), work)

    def _write_port(
        self, context: RequestContext, work: Callable[[Write], Document | None]
    ) -> ResourceDict | None:
        """None if the port, its network or a subnet has gone."""
        context = as_service(context)
        try:
            port = self._core.store.write(context, work)
            return self._core.get_resource(context, "port", port["id"]) if port else None
        except NotFound:
            return None
        except Conflict as error:
            if error.error_type == IpAddressGenerationFailure.__name__:
                raise IpAddressGenerationFailure(error.message) from None
            raise

    def _describe(
        self, context: RequestContext, networks: Collection[Document], only_with_dhcp: bool
    ) -> list[ResourceDict]:
        described: dict[str, ResourceDict] = {
            each["id"]: {key: each[key] for key in ("id", "project_id", "admin_state_up", "mtu")}
            | {"tenant_id": each["project_id"], "subnets": [], "non_local_subnets": [], "ports": []}
            for each in networks
        }
        for ids in chunks(described):
            for subnet in self._core.get_resources(context, "subnet", {"network_id": ids}):
                if subnet["enable_dhcp"] or not only_with_dhcp:
                    described[subnet["network_id"]]["subnets"].append(subnet)
            for port in self._core.get_resources(context, "port", {"network_id": ids}):
                described[port["network_id"]]["ports"].append(port)
        self._release_unserved(context, list(described.values()))
        return list(described.values())

    def _release_unserved(self, context: RequestContext, networks: Sequence[ResourceDict]) -> None:
        """The agent says nothing of the ports of a network that has no DHCP left to wait for."""
        unserved = [n for n in networks if not any(s["enable_dhcp"] for s in n["subnets"])]
        ports = [port for each in unserved for port in each["ports"]]
        ids = [port["id"] for port in ports if port["status"] != constants.PORT_STATUS_ACTIVE]
        self._core.complete_ports(context, ids, constants.DHCP_ENTITY)


def _body(port: Any) -> dict[str, Any]:
    wrapped = checked("port", port, dict[str, Any])
    return dict(checked("port", wrapped.get("port"), dict[str, Any]))


def _settable(port: dict[str, Any]) -> dict[str, Any]:
    return {key: port[key] for key in ("device_id", "fixed_ips") if key in port}


def _host(host: Any) -> str:
    return parsers.parse_value("host", parsers.text(), host)
