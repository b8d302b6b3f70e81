"""Agents' calls about themselves."""

import operator
from datetime import datetime
from typing import Any

from ml2core.api import InvalidInput, RequestContext, ResourceDict, ServiceUnavailable
from ml2core.plugin.ml2 import Ml2Plugin

from ..arguments import as_filters, as_service, checked


class AgentCalls:
    def __init__(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin
        self.methods = (
            self.report_state,
            self.has_alive_neutron_server,
            self.get_agents,
            self.delete_agent,
            self.tunnel_sync,
        )

    def report_state(
        self, context: RequestContext, agent_state: Any, time: Any = None, **_: Any
    ) -> str:
        """Liveness goes by the server's clock, so an agent whose own is wrong still counts."""
        if not isinstance(agent_state, dict) or "agent_state" not in agent_state:
            raise InvalidInput('agent_state must be nested, as {"agent_state": {...}}.')
        if time is not None:
            try:
                datetime.fromisoformat(time)
            except (TypeError, ValueError):
                raise InvalidInput("time must look like 2026-01-31T12:00:00.000000.") from None
        return self._plugin.agents.report_state(as_service(context), agent_state["agent_state"])

    def has_alive_neutron_server(self, context: RequestContext, **_: Any) -> bool:
        try:
            self._plugin.engine.get("agent", [""])
        except ServiceUnavailable:
            return False
        return True

    def get_agents(self, context: RequestContext, **filters: Any) -> list[ResourceDict]:
        if (alive := filters.pop("is_active", None)) is not None:
            filters["alive"] = alive
        return self._plugin.engine.search(
            as_service(context), "agent", as_filters("filters", filters)
        )

    def delete_agent(self, context: RequestContext, host: Any, agent_type: Any, **_: Any) -> None:
        key = {
            "host": checked("host", host, str),
            "agent_type": checked("agent_type", agent_type, str),
        }
        for agent in self.get_agents(context, **key):
            delete = operator.methodcaller("delete", "agent", agent["id"])
            self._plugin.engine.write(as_service(context), delete)

    def tunnel_sync(
        self, context: RequestContext, tunnel_ip: Any, tunnel_type: Any = None, **_: Any
    ) -> dict[str, list[dict[str, str]]]:
        """The endpoints of this type. Heartbeats carry them, so the call stores nothing."""
        checked("tunnel_ip", tunnel_ip, str)
        checked("tunnel_type", tunnel_type, str)
        tunnels = []
        for agent in self.get_agents(context):
            address = agent["configurations"].get("tunneling_ip")
            types = agent["configurations"].get("tunnel_types")
            if address and isinstance(types, list) and tunnel_type in types:
                tunnels.append({"ip_address": address, "host": agent["host"]})
        return {"tunnels": tunnels}
