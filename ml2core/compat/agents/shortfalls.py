"""Name the agents that need what this server lacks, and keep their routers from looking well."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    BadRequest,
    Core,
    Document,
    FilterClause,
    RequestContext,
    ResourceDict,
    ResourceExtension,
    RpcMethod,
    Write,
)
from ml2core.rpc import as_service, checked
from ml2core.services.scheduling import Scheduler

from .census import L2, L3, Census, is_neutrons
from .objects import VERSIONS

LOG = logging.getLogger(__name__)

#: In an agent's document: its `started_at` when it last spoke of HA routers. No heartbeat does.
_HA = "_had_ha_routers"
_EXTENSIONS = ("conntrack_helper", "fwaas_v2", "fwaas_v2_log", "local_ip", "log", "ndp_proxy")
_DVR_NAMES = (
    *("get_dvr_mac_address_by_host", "get_dvr_mac_address_list", "get_subnet_for_dvr"),
    *("get_ports_on_host_by_subnet", "get_ports_by_subnet"),
    *("get_agent_gateway_port", "delete_agent_gateway_port"),
)


def routing_needs(agent: Document) -> list[str]:
    """What its routers, or its host's, may depend on; each with the fix."""
    reported, needs = agent["configurations"], []
    if reported.get("agent_mode", "legacy") != "legacy":
        needs.append("distributed routing (DVR). Set its agent_mode to legacy")
    if reported.get("enable_distributed_routing"):
        needs.append("distributed routing (DVR). Turn its enable_distributed_routing off")
    if agent.get(_HA) == agent["started_at"]:
        needs.append("HA routers. Remove their keepalived and namespaces, and restart it")
    return needs


def complaints(agent: Document) -> list[str]:
    needs, active = routing_needs(agent), agent["configurations"].get("extensions")
    for name in _EXTENSIONS:
        if isinstance(active, list) and name in active:
            needs.append(f"the resources of its extension {name}. Take that out of its extensions")
    for name, version in agent.get("resource_versions", {}).items():
        if name in VERSIONS and version not in VERSIONS[name]:
            needs.append(f"{name} objects of version {version}. Run a release from 2023.1 to 29")
    who = f"Neutron's {agent['agent_type']} on {agent['host']}"
    return [f"{who} needs what this server lacks: {each}." for each in needs]


class Log:
    """Each process logs a complaint when it first gets it, and when the agent restarts."""

    def __init__(self) -> None:
        self._logged: dict[str, list[str]] = {}

    def note(self, agent: Document, started: bool) -> None:
        lines = complaints(agent) if is_neutrons(agent) else []
        known = self._logged.pop(agent["id"], [])
        if lines:
            self._logged[agent["id"]] = lines
        for line in lines:
            if started or line not in known:
                LOG.warning("%s", line)


class HaStates:
    def __init__(self, core: Core, log: Log) -> None:
        self._store, self._log = core.store, log

    def update_ha_routers_states(
        self, context: RequestContext, host: Any, states: Any = None, **_: Any
    ) -> None:
        columns = self._store.columns("agent")
        own = columns["agent_type"] == L3, columns["host"] == checked("host", host, str)

        def work(write: Write) -> list[Document]:
            found = write.lock("agent", [each["id"] for each in write.find("agent", *own)])
            marked = [agent | {_HA: agent["started_at"]} for agent in found.values()]
            for agent in marked:
                write.amend("agent", agent)
            return marked

        if states:
            for agent in self._store.write(as_service(context), work):
                self._log.note(agent, started=False)


def _refusal(name: str) -> RpcMethod:
    def refuse(context: RequestContext, **_: Any) -> None:
        raise BadRequest(
            "This server has no distributed routing (DVR). Set agent_mode to legacy, and turn "
            "enable_distributed_routing off."
        )

    refuse.__name__ = name
    return refuse


DVR_CALLS = tuple(map(_refusal, _DVR_NAMES))


class Ports(ResourceExtension):
    name = "port"

    def __init__(self, census: Census) -> None:
        self._census = census

    def explain(self, document: Document) -> Sequence[str]:
        """Of the agents on the port's host, and on those of its network's routers."""
        ports = self.core.store.columns("port")
        routers = sa.select(ports["binding:host_id"]).where(
            ports["network_id"] == document["network_id"],
            ports["device_owner"].startswith("network:router"),
        )
        hosts = {document["binding:host_id"], *(row[0] for row in self.core.store.select(routers))}
        return [line for each in self._census.agents((*L2, L3), hosts) for line in complaints(each)]


class Routers(ResourceExtension):
    """Shows ERROR for the routers that Neutron's agent cannot run as they should be."""

    name = "router"

    def __init__(self, census: Census, scheduler: Scheduler) -> None:
        self._census, self._scheduler = census, scheduler

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        if (failing := self._failing()) is not None:
            ids = {row[0] for row in self.core.store.select(failing)}
            for view in views:
                if view["id"] in ids:
                    view["status"] = "ERROR"

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        def having(statuses: Sequence[Any]) -> sa.ColumnElement[bool]:
            routers = self.core.store.columns("router")
            if (failing := self._failing()) is None:
                return routers["status"].in_(statuses)
            shown = sa.case((routers["id"].in_(failing), "ERROR"), else_=routers["status"])
            return shown.in_(statuses)

        return {"status": having}

    def _failing(self) -> sa.Select[Any] | None:
        """The query of their ids. None if no L3 agent is Neutron's."""
        if not (hosts := self._census.hosts(L3)):
            return None
        router_id, host = self._scheduler.hosted, self._scheduler.hosted.table.c.host
        unfit = [each["host"] for each in self._census.agents([L3], hosts) if routing_needs(each)]
        needy = [router_id.in_(need.needed_by) for need in self._scheduler.requirements]
        return sa.select(router_id).where(host.in_(hosts), sa.or_(host.in_(unfit), *needy))
