"""The contexts that mechanism drivers get, each a private copy of a change."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from ml2core import api
from ml2core.api import Change, RequestContext, ResourceDict, Segment
from ml2core.db import tables
from ml2core.db.statements import fetch
from ml2core.engine.engine import Engine
from ml2core.engine.store import clone, decode
from ml2core.engine.write import Write
from ml2core.managers.drivers import Drivers

from . import segment_release, segments

_AGENTS = sa.select(tables.agents.c.document).where(
    tables.agents.c.host.in_(sa.bindparam("hosts", expanding=True))
)


class Contexts:
    """Makes each driver's context, and holds what a context may ask of the server."""

    def __init__(self, engine: Engine, drivers: Drivers) -> None:
        self.engine, self.drivers = engine, drivers

    def make(
        self, change: Change, context: RequestContext, agents: "HostAgents | None" = None
    ) -> api.ResourceContext:
        if change.operation == "refresh":
            return HostContext(self, change, context)
        if change.kind == "port":
            return PortContext(self, change, context, agents or HostAgents(self.engine))
        classes = {"network": NetworkContext, "subnet": SubnetContext}
        return classes.get(change.kind, ResourceContext)(self, change, context)

    def call_precommit_hooks(self, write: Write, changes: Sequence[Change]) -> None:
        hosts = {each.current["binding:host_id"] for each in changes if each.kind == "port"}
        # A binding leaves the agents that `bind_port` saw, so that its hooks see the same.
        agents = write.memo or HostAgents(self.engine, hosts)
        for change in changes:
            self.drivers.mechanisms.precommit(
                write.context, change, lambda each, context: self.make(each, context, agents)
            )


class HostAgents:
    """The agents on the hosts of a batch of ports, read with one query when first asked for."""

    def __init__(self, engine: Engine, hosts: Collection[str] = ()) -> None:
        self._engine = engine
        self._unread = set(hosts)
        self._by_host: dict[str, list[ResourceDict]] = {}

    def of_type(self, host: str, agent_type: str) -> list[ResourceDict]:
        if host not in self._by_host:
            hosts = [*{host, *self._unread}]
            found = self._engine.read(
                lambda tx: decode(row[0] for row in fetch(tx.connection, _AGENTS, {"hosts": hosts}))
            )
            # Only now, since a binding that is repeated after a deadlock asks this object again.
            self._unread = set()
            self._by_host.update((each, []) for each in hosts)
            for agent in map(self._engine.kinds["agent"].show, found):
                self._by_host[agent["host"]].append(agent)
        return [clone(agent) for agent in self._by_host[host] if agent["agent_type"] == agent_type]


class ResourceContext(api.ResourceContext):
    """Copies are made on first use, so a hook pays only for what it reads."""

    def __init__(self, owner: Contexts, change: Change, context: RequestContext) -> None:
        self._owner = owner
        self._change = change
        self._plugin_context = context
        self.kind = owner.engine.journal.object_types.get(change.kind, change.kind)

    @cached_property
    def current(self) -> Any:
        return dict(clone(self._change.current))

    @cached_property
    def original(self) -> Any:
        return self._change.original and dict(clone(self._change.original))

    @property
    def plugin_context(self) -> RequestContext:
        return self._plugin_context

    @property
    def _plugin(self) -> api.Core:
        """Private in Neutron too, like `_plugin_context`, but drivers are used to both."""
        return self._owner.drivers.mechanisms.core


class NetworkContext(ResourceContext, api.NetworkContext):
    @cached_property
    def network_segments(self) -> list[Segment]:
        return list(clone(self._change.segments))


class HostContext(NetworkContext, api.HostContext):
    @property
    def host(self) -> str:
        return self._change.host

    @cached_property
    def original_agent(self) -> ResourceDict | None:
        return self._change.original_agent and dict(clone(self._change.original_agent))

    @cached_property
    def original_ports(self) -> list[api.ActivePort]:
        ports = self._change.original_ports
        return [port._replace(bottom_segment=port.bottom_segment.copy()) for port in ports]


class _OnNetwork(ResourceContext):
    @cached_property
    def network(self) -> NetworkContext:
        own = self._change
        network = Change(
            kind="network",
            operation=own.operation,
            current=own.network or {},
            request=own.request,
            segments=own.segments,
        )
        return NetworkContext(self._owner, network, self._plugin_context)


class SubnetContext(_OnNetwork, api.SubnetContext):
    pass


class PortContext(_OnNetwork, api.PortContext):
    def __init__(
        self, owner: Contexts, change: Change, context: RequestContext, agents: HostAgents
    ) -> None:
        super().__init__(owner, change, context)
        self._agents = agents

    @cached_property
    def binding_levels(self) -> Any:
        return list(clone(self._change.levels)) or None

    @cached_property
    def original_binding_levels(self) -> Any:
        return list(clone(self._change.original_levels)) or None

    @property
    def segments_to_bind(self) -> list[Segment]:
        return []

    def host_agents(self, agent_type: str) -> list[ResourceDict]:
        return self._agents.of_type(self._change.current["binding:host_id"], agent_type)

    def set_binding(
        self, segment_id: str, vif_type: str, vif_details: dict[str, Any], status: str | None = None
    ) -> None:
        raise RuntimeError("set_binding works only in bind_port")

    def continue_binding(self, segment_id: str, next_segments_to_bind: Sequence[Segment]) -> None:
        raise RuntimeError("continue_binding works only in bind_port")

    def decline(self, reason: str) -> None:
        raise RuntimeError("decline works only in bind_port")

    def allocate_dynamic_segment(self, segment: Segment) -> Segment:
        network_id = self._change.current["network_id"]
        types = self._owner.drivers.types
        return self._owner.engine.write(
            self._plugin_context, lambda w: segments.allocate_dynamic(types, w, network_id, segment)
        ).copy()

    def release_dynamic_segment(self, segment_id: str) -> None:
        network_id = self._change.current["network_id"]
        self._owner.engine.write(
            self._plugin_context,
            lambda w: segment_release.release_dynamic(w, network_id, segment_id),
        )
