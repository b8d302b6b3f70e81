"""`self.core`: the part of the plugin that drivers may use. `ml2core.api.Core` documents it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ml2core.api import (
    ActivePort,
    Bus,
    Document,
    Filters,
    IdPool,
    InvalidInput,
    Network,
    NotFound,
    Port,
    Producer,
    RequestContext,
    ResourceDict,
    Segment,
    Subnet,
    Write,
    parsers,
    stored,
)
from ml2core.db.tables import addresses, ports
from ml2core.engine.operations import Update
from ml2core.engine.store import clone
from ml2core.engine.visibility import viewer_of
from ml2core.managers.loading import first_name

from . import resync, segments
from .binding import active_ports
from .binding.model import Binding
from .binding.provisioning import try_each
from .ml2 import Ml2Plugin

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_T = TypeVar("_T")


class DriverCore:
    def __init__(self, plugin: Ml2Plugin, bus: Bus, producer: Producer) -> None:
        self.bus, self.producer = bus, producer
        self.conf, self.store = plugin.conf, plugin.engine
        self.fixed_ips = addresses
        self.mechanism_drivers = plugin.drivers.mechanisms.drivers
        self._plugin, self._engine, self._provisioning = plugin, plugin.engine, plugin.provisioning

    def get_mechanism_driver(self, name: str) -> Any | None:
        return self.mechanism_drivers.get(first_name(name, self.mechanism_drivers))

    def load_drivers(self, group: str, base: Any, section: str, option: str) -> Mapping[str, Any]:
        return self._plugin.drivers.load_further(group, base, section, option)

    def get_service_plugin(self, name: str) -> Any | None:
        plugins = self._plugin.drivers.services.drivers
        return plugins.get(first_name(name, plugins))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        with self._engine.database.transaction() as tx:
            yield tx.session

    def pool(self, name: str, *, exclusive: bool = True) -> IdPool:
        return self._engine.database.read(
            lambda tx: (tx.pool if exclusive else tx.common_pool)(f"drivers/{name}")
        )

    def get_resource(self, context: RequestContext, kind: str, resource_id: str) -> ResourceDict:
        if kind not in self._engine.kinds:
            raise NotFound(f"This server has no resources of the kind {kind!r}.")
        viewer = viewer_of(context)
        for_caller = viewer is not None and viewer.has_sent(resource_id)
        return dict(clone(self._engine.view(context, kind, resource_id, for_caller=for_caller)))

    def get_resources(
        self, context: RequestContext, kind: str, filters: Filters | None = None
    ) -> list[ResourceDict]:
        if kind not in self._engine.kinds:
            return []
        return list(clone(self._engine.search(context, kind, filters)))

    def update_status(
        self, context: RequestContext, kind: str, resource_id: str, status: str
    ) -> str | None:
        if kind == "port":
            return self.update_port_status(context, resource_id, status)
        if kind not in self._engine.kinds or "status" not in self._engine.kinds[kind].by_name:
            raise InvalidInput(f"This server has no kind of resource {kind!r} with a status.")
        new = {"status": parsers.parse_value("status", parsers.text(16, min_length=1), status)}

        def work(write: Write) -> str | None:
            found = write.lock(kind, [resource_id])
            write.replace(kind, [document | new for document in found.values()])
            return resource_id if found else None

        return self._engine.write(context, work)

    def report_agent(self, context: RequestContext, state: Mapping[str, Any]) -> str:
        agents, report = self._plugin.agents, {"topic": "N/A", **state}
        new_id = parsers.parse_value("id", parsers.optional(parsers.text(36)), state.get("id"))
        if state.get("alive", True):
            return agents.report_state(context, report, new_id)
        agents.report_death(context, report, new_id)
        return "dead"

    def request_resync(self, driver: Any) -> None:
        names = [name for name, each in self.mechanism_drivers.items() if each is driver]
        if not names:
            raise ValueError(f"request_resync takes a loaded mechanism driver, not {driver!r}")
        resync.request(self._engine, names[0])

    def get_network(self, context: RequestContext, network_id: str) -> Network:
        return cast(Network, self.get_resource(context, "network", network_id))

    def get_subnet(self, context: RequestContext, subnet_id: str) -> Subnet:
        return cast(Subnet, self.get_resource(context, "subnet", subnet_id))

    def get_port(self, context: RequestContext, port_id: str) -> Port:
        return cast(Port, self.get_resource(context, "port", port_id))

    def get_networks(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[Network]:
        return cast(list[Network], self.get_resources(context, "network", filters))

    def get_subnets(self, context: RequestContext, filters: Filters | None = None) -> list[Subnet]:
        return cast(list[Subnet], self.get_resources(context, "subnet", filters))

    def get_ports(self, context: RequestContext, filters: Filters | None = None) -> list[Port]:
        return cast(list[Port], self.get_resources(context, "port", filters))

    def get_agents(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[ResourceDict]:
        return self.get_resources(context, "agent", filters)

    def get_network_segments(
        self, context: RequestContext, network_id: str, filter_dynamic: bool | None = False
    ) -> list[Segment]:
        network = self._engine.get("network", [network_id]).get(network_id)
        if network is None:
            return []
        if filter_dynamic is None:
            return segments.every_segment(network)
        return list(network["_dynamic" if filter_dynamic else "_segments"])

    def get_ports_on_segment(self, context: RequestContext, segment: Segment) -> list[Port]:
        on_network = ports.c.network_id == segment["network_id"]
        bound = [
            port
            for port in self._engine.find("port", on_network, ports.c.host > "")
            if Binding.of(port).uses(segment["id"])
        ]
        return list(clone(self._engine.views(context, "port", bound)))

    def get_active_ports(
        self,
        context: RequestContext,
        network_ids: Iterable[str],
        host: str | None = None,
        port_ids: Iterable[str] | None = None,
    ) -> list[ActivePort]:
        return self._engine.read(
            lambda tx: active_ports.find(tx.connection, network_ids, host, port_ids)
        )

    def update_port(
        self, context: RequestContext, port_id: str, changes: Mapping[str, Any]
    ) -> Port:
        # Neutron's plugin takes the body with its wrapper, and drivers are used to that.
        body = dict(changes.get("port", changes))
        return cast(
            Port,
            clone(self._engine.perform(context, Update(self._engine.kinds["port"], port_id, body))),
        )

    def try_binding(
        self,
        context: RequestContext,
        port_id: str,
        wanted: Callable[[Document], Document],
        keep: Callable[[Write, Document, Document], _T],
    ) -> _T:
        return self._plugin.inactive_bindings.try_binding(context, port_id, wanted, keep)

    def update_port_status(
        self, context: RequestContext, port_id: str, status: str, host: str | None = None
    ) -> str | None:
        return port_id if self._provisioning.set_status(context, [port_id], status, host) else None

    def add_provisioning_component(
        self, context: RequestContext, object_id: str, object_type: str, entity: str
    ) -> None:
        self._provisioning.block(context, _port_ids(object_id, object_type), entity)

    def remove_provisioning_component(
        self, context: RequestContext, object_id: str, object_type: str, entity: str
    ) -> None:
        self._provisioning.unblock(context, _port_ids(object_id, object_type), entity)

    def provisioning_complete(
        self, context: RequestContext, object_id: str, object_type: str, entity: str
    ) -> None:
        self._provisioning.complete(context, _port_ids(object_id, object_type), entity)

    def complete_ports(self, context: RequestContext, port_ids: Iterable[str], entity: str) -> None:
        def complete(port: Document) -> Document:
            # Completing a block that is not there would make a port ACTIVE that is reported down.
            return stored.without_block(port, entity) if entity in port["_blocks"] else port

        try_each(list(port_ids), lambda ids: self._provisioning.edit(context, ids, complete))

    def is_object_blocked(self, context: RequestContext, object_id: str, object_type: str) -> bool:
        found = self._engine.get("port", _port_ids(object_id, object_type))
        return any(port["_blocks"] for port in found.values())


def _port_ids(object_id: str, object_type: str) -> list[str]:
    if object_type != "port":
        raise ValueError(f'only a "port" has provisioning blocks, not a {object_type!r}')
    return [object_id]
