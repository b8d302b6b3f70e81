"""The API by which operators see and choose the agents of a network."""

from typing import Any

import sqlalchemy as sa

from ml2core.api import Conflict, NotFound, RequestContext, constants, parsers, rules
from ml2core.plugin.plugin import Plugin
from ml2core.plugin.resource import Action
from ml2core.plugin.validation import parse_value
from ml2core.plugin.write import Write

from . import hosting
from .scheduler import Scheduler

_BODY = parsers.record({"network_id": parsers.text()})


class Routes:
    def __init__(self, plugin: Plugin, scheduler: Scheduler) -> None:
        self._plugin, self._scheduler = plugin, scheduler

    def attach(self) -> None:
        agents, networks = "{id}/dhcp-agents", "{id}/dhcp-networks"
        one = networks + "/{network_id}"
        for kind, action in (
            ("network", Action("GET", agents, self.list_agents, rule="get_dhcp-agents")),
            ("agent", Action("GET", networks, self.list_networks, rule="get_dhcp-networks")),
            ("agent", Action("POST", networks, self.add, 201, rule="create_dhcp-network")),
            ("agent", Action("DELETE", one, self.remove, rule="delete_dhcp-network")),
        ):
            self._plugin.resources[kind].actions.append(action)
            self._plugin.rules[action.rule] = rules.ADMIN
        self._plugin.aliases["dhcp_agent_scheduler"] = "Choosing the DHCP agents of a network"

    def list_agents(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self._plugin.show(context, "network", id)
        hosts = hosting.hosts_of(self._plugin.documents("network", [id]).get(id, {}))
        filters = {"agent_type": [constants.AGENT_TYPE_DHCP], "host": hosts}
        return {"agents": self._plugin.search(context, "agent", filters)}

    def list_networks(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        agent, hosts = self._plugin.show(context, "agent", id), hosting.table.c
        if agent["agent_type"] != constants.AGENT_TYPE_DHCP:
            return {"networks": []}
        query = sa.select(hosts.network_id).where(hosts.host == agent["host"])
        ids = self._plugin.read(lambda tx: tx.connection.scalars(query).all())
        return {"networks": self._plugin.search(context, "network", {"id": ids})}

    def add(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        network_id = parse_value("the body", _BODY, body)["network_id"]

        def work(write: Write) -> None:
            agent, network = write.get_one("agent", id), write.lock_one("network", network_id)
            if agent["agent_type"] != constants.AGENT_TYPE_DHCP or not agent["admin_state_up"]:
                raise NotFound(
                    f"Agent {id} is no DHCP agent, or is disabled.", error_type="InvalidDHCPAgent"
                )
            hosts = hosting.hosts_of(network)
            if agent["host"] in hosts:
                raise Conflict(
                    f"Agent {id} already serves network {network_id}.",
                    error_type="NetworkHostedByDHCPAgent",
                )
            self._scheduler.give(write, network, [*hosts, agent["host"]], paused=False)

        self._plugin.write(context, work)
        return {}

    def remove(self, context: RequestContext, body: Any, id: str, network_id: str) -> None:
        def work(write: Write) -> None:
            agent, network = write.get_one("agent", id), write.lock_one("network", network_id)
            hosts = hosting.hosts_of(network)
            if agent["agent_type"] != constants.AGENT_TYPE_DHCP or agent["host"] not in hosts:
                raise Conflict(
                    f"Agent {id} does not serve network {network_id}.",
                    error_type="NetworkNotHostedByDhcpAgent",
                )
            hosts.remove(agent["host"])
            self._scheduler.give(write, network, hosts, paused=True)

        self._plugin.write(context, work)
