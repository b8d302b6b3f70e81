"""`self.core`: the part of the plugin that drivers may use. `ml2core.api.Core` documents it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from oslo_config import cfg

from ml2core.api import (
    ActivePort,
    Bus,
    Filters,
    IdPool,
    Producer,
    RequestContext,
    ResourceDict,
    Segment,
)
from ml2core.db.tables import ports
from ml2core.db.transaction import Transaction
from ml2core.managers.loading import first_name

from . import active_ports, segments
from .plugin import Plugin
from .provisioning import Provisioning
from .store import clone

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class DriverCore:
    def __init__(
        self, plugin: Plugin, provisioning: Provisioning, bus: Bus, producer: Producer
    ) -> None:
        self.bus = bus
        self.producer = producer
        self._plugin = plugin
        self._provisioning = provisioning

    @property
    def conf(self) -> cfg.ConfigOpts:
        return self._plugin.conf

    def get_mechanism_driver(self, name: str) -> Any | None:
        return self._plugin.drivers.mechanisms.drivers.get(first_name(name))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        with self._plugin.database.transaction() as tx:
            yield tx.session

    def pool(self, name: str) -> IdPool:
        return self._plugin.database.read(lambda tx: tx.pool(f"drivers/{name}"))

    def get_network(self, context: RequestContext, network_id: str) -> ResourceDict:
        return self._show(context, "network", network_id)

    def get_subnet(self, context: RequestContext, subnet_id: str) -> ResourceDict:
        return self._show(context, "subnet", subnet_id)

    def get_port(self, context: RequestContext, port_id: str) -> ResourceDict:
        return self._show(context, "port", port_id)

    def get_networks(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[ResourceDict]:
        return self._search(context, "network", filters)

    def get_subnets(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[ResourceDict]:
        return self._search(context, "subnet", filters)

    def get_ports(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[ResourceDict]:
        return self._search(context, "port", filters)

    def get_agents(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[ResourceDict]:
        return self._search(context, "agent", filters)

    def get_network_segments(
        self, context: RequestContext, network_id: str, filter_dynamic: bool | None = False
    ) -> list[Segment]:
        network = self._plugin.documents("network", [network_id]).get(network_id)
        if network is None:
            return []
        if filter_dynamic is None:
            return segments.every_segment(network)
        return list(network["_dynamic" if filter_dynamic else "_segments"])

    def get_ports_on_segment(self, context: RequestContext, segment: Segment) -> list[ResourceDict]:
        plugin, on_network = self._plugin, ports.c.network_id == segment["network_id"]

        def work(tx: Transaction) -> list[ResourceDict]:
            bound = [
                port
                for port in plugin.stores["port"].find(tx.connection, on_network, ports.c.host > "")
                if any(level["bound_segment"]["id"] == segment["id"] for level in port["_levels"])
            ]
            return plugin.views(tx, context, "port", bound)

        return list(clone(plugin.read(work)))

    def get_active_ports(
        self, context: RequestContext, network_ids: Iterable[str], host: str | None = None
    ) -> list[ActivePort]:
        return self._plugin.read(lambda tx: active_ports.find(tx.connection, network_ids, host))

    def update_port(
        self, context: RequestContext, port_id: str, changes: Mapping[str, Any]
    ) -> ResourceDict:
        # Neutron's plugin takes the body with its wrapper, and drivers are used to that.
        body = dict(changes.get("port", changes))
        return dict(clone(self._plugin.update(context, "port", port_id, body)))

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

    def is_object_blocked(self, context: RequestContext, object_id: str, object_type: str) -> bool:
        found = self._plugin.documents("port", _port_ids(object_id, object_type))
        return any(port["_blocks"] for port in found.values())

    def _show(self, context: RequestContext, kind: str, resource_id: str) -> ResourceDict:
        return dict(clone(self._plugin.show(context, kind, resource_id)))

    def _search(
        self, context: RequestContext, kind: str, filters: Filters | None
    ) -> list[ResourceDict]:
        return list(clone(self._plugin.search(context, kind, filters)))


def _port_ids(object_id: str, object_type: str) -> list[str]:
    if object_type != "port":
        raise ValueError(f'only a "port" has provisioning blocks, not a {object_type!r}')
    return [object_id]
