"""The routes of L3 agents, for routers that a mechanism driver places on agents of its own."""

import functools
from collections.abc import Mapping
from typing import Any

from ml2core.api import (
    Action,
    Attribute,
    Conflict,
    Core,
    Document,
    RequestContext,
    ResourceExtension,
    RouterPlacement,
    parsers,
)
from ml2core.api.rules import ADMIN

from .routers import Routers

_PRIORITY = "ha_chassis_priority"
_NUMBER = parsers.optional(parsers.integer(0, 32767))
_ADDING = parsers.record(
    {"router_id": parsers.text(), _PRIORITY: _NUMBER}, optional_keys=[_PRIORITY]
)
_MOVING = parsers.record({_PRIORITY: parsers.integer(0, 32767)})
_FIRST_PRIORITY = 5


def placer(core: Core) -> str | None:
    """The name of the driver that places the routers."""
    return next(
        (name for name, each in core.mechanism_drivers.items() if each.router_placement), None
    )


def _always(value: Any) -> bool:
    if value is not None and not parsers.boolean(value):
        raise ValueError("on this server every router's gateway has standbys")
    return True


class StandbyRouters(Routers):
    """Every router is `ha`. As in Neutron with OVN, it has no attribute `distributed`."""

    attributes = (
        *(each for each in Routers.attributes if each.name not in ("ha", "distributed")),
        Attribute("ha", _always, default=True, read_rule=ADMIN, write_rule=ADMIN),
    )

    def computed(self, document: Document) -> Mapping[str, Any]:
        """Also one that is older than the driver."""
        return {"ha": True}


class PlacedRouters(ResourceExtension):
    name = "router"
    aliases = {"l3-ha": "A router's gateway has standbys"}

    def __init__(self, placement: RouterPlacement) -> None:
        self._placement = placement
        self.actions = [
            Action("GET", "{id}/l3-agents", self._list, rule="get_l3-agents", default=ADMIN)
        ]

    def _list(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self.core.get_resource(context, "router", id)
        own = self._placement.priorities().get(id, {})
        found = self.core.get_agents(context, {"id": list(own)})
        found.sort(key=lambda agent: -own[agent["id"]])
        return {"agents": [agent | {_PRIORITY: own[agent["id"]]} for agent in found]}


class PlacingAgents(ResourceExtension):
    name = "agent"
    aliases = {
        "l3_agent_scheduler": "Choosing a router's agents",
        "l3-agent-scheduler-ha-chassis-priority": "Choosing their order",
    }

    def __init__(self, placement: RouterPlacement) -> None:
        self._placement = placement
        action, path = functools.partial(Action, default=ADMIN), "{id}/l3-routers"
        self.actions = [
            action("GET", path, self._list, rule="get_l3-routers"),
            action("POST", path, self._add, status=201, rule="create_l3-router"),
            action("PUT", path + "/{router_id}", self._move, rule="update_l3-router"),
            action("DELETE", path + "/{router_id}", self._remove, rule="delete_l3-router"),
        ]

    def _list(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self.core.get_resource(context, "agent", id)
        ids = [key for key, agents in self._placement.priorities().items() if id in agents]
        return {"routers": self.core.get_resources(context, "router", {"id": ids})}

    def _add(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        sent = parsers.parse_value("the body", _ADDING, body)
        others = self._others(context, id, sent["router_id"], is_hosted=False)
        priority = sent.get(_PRIORITY)
        if priority is None:
            priority = max(min(others.values(), default=_FIRST_PRIORITY + 1) - 1, 0)
        return self._place(context, id, sent["router_id"], priority, others)

    def _move(self, context: RequestContext, body: Any, id: str, router_id: str) -> dict[str, Any]:
        priority = parsers.parse_value("the body", _MOVING, body)[_PRIORITY]
        others = self._others(context, id, router_id, is_hosted=True)
        return self._place(context, id, router_id, priority, others)

    def _remove(self, context: RequestContext, body: Any, id: str, router_id: str) -> None:
        self._others(context, id, router_id, is_hosted=True)
        self._place(context, id, router_id, None, {})

    def _others(
        self, context: RequestContext, agent_id: str, router_id: str, *, is_hosted: bool
    ) -> dict[str, int]:
        """The priorities of the router's other agents."""
        self.core.get_resource(context, "agent", agent_id)
        self.core.get_resource(context, "router", router_id)
        own = self._placement.priorities().get(router_id, {})
        if (agent_id in own) != is_hosted:
            raise Conflict(
                f"Agent {agent_id} {'does not have' if is_hosted else 'already has'} router "
                f"{router_id}.",
                error_type="RouterNotHostedByL3Agent" if is_hosted else "RouterHostedByL3Agent",
            )
        return {key: priority for key, priority in own.items() if key != agent_id}

    def _place(
        self,
        context: RequestContext,
        agent_id: str,
        router_id: str,
        priority: int | None,
        others: Mapping[str, int],
    ) -> dict[str, Any]:
        if priority in others.values():
            raise Conflict(
                f"Another agent of router {router_id} has the {_PRIORITY} {priority}. Choose one "
                "that is free.",
                error_type="HAChassisPriorityAlreadyAssigned",
            )
        self._placement.place(
            router_id, self.core.get_resource(context, "agent", agent_id), priority
        )
        return {}
