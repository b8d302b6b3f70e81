"""The routes by which operators see and choose the agents of a network or a router."""

import functools
from typing import Any

from ml2core.api import (
    Action,
    Conflict,
    NotFound,
    RequestContext,
    ResourceExtension,
    Write,
    parsers,
)
from ml2core.api.rules import ADMIN

from .scheduling import Scheduler, hosts_of


class AgentRoutes(ResourceExtension):
    name = "agent"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._kind, self._agent_type = (
            scheduler,
            scheduler.name,
            scheduler.agent_type,
        )
        one = f"{scheduler.service}-{self._kind}"
        path, action = f"{{id}}/{one}s", functools.partial(Action, default=ADMIN)
        self._parse_body = parsers.record({f"{self._kind}_id": parsers.text()})
        body = parsers.schema_of(self._parse_body)
        self.actions = [
            action("GET", path, self._list_hosted, rule=f"get_{one}s"),
            action("POST", path, self._add, status=201, rule=f"create_{one}", body=body),
            action("DELETE", path + "/{resource_id}", self._remove, rule=f"delete_{one}"),
        ]
        self.aliases = {f"{scheduler.service}_agent_scheduler": f"Choosing a {self._kind}'s agents"}

    def _list_hosted(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        agent = self.core.get_resource(context, "agent", id)
        ids = (
            self._scheduler.ids_on(agent["host"]) if agent["agent_type"] == self._agent_type else []
        )
        return {f"{self._kind}s": self.core.get_resources(context, self._kind, {"id": ids})}

    def _add(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        (resource_id,) = parsers.parse_value("the body", self._parse_body, body).values()

        def work(write: Write) -> None:
            agent, document = write.get_one("agent", id), write.require(self._kind, resource_id)
            if agent["agent_type"] != self._agent_type or not agent["admin_state_up"]:
                raise NotFound(
                    f"Agent {id} is no {self._agent_type}, or is disabled.",
                    error_type=self._scheduler.errors[0],
                )
            for need in self._scheduler.requirements:
                if not need.is_met_by(agent) and need.applies_to(write, document):
                    raise Conflict(
                        f"The {self._agent_type} on {agent['host']} does not run the extension "
                        f"{need.names[0]}, which {self._kind} {resource_id} needs. Turn it on "
                        "there, or choose another agent.",
                        error_type="AgentLacksExtension",
                    )
            self._scheduler.add_host(write, document, agent["host"])
            self._notify(write, "add", id, resource_id)

        self.core.store.write(context, work)
        return {}

    def _remove(self, context: RequestContext, body: Any, id: str, resource_id: str) -> None:
        def work(write: Write) -> None:
            agent, document = write.get_one("agent", id), write.require(self._kind, resource_id)
            hosts = hosts_of(document)
            if agent["agent_type"] != self._agent_type or agent["host"] not in hosts:
                if not self._scheduler.errors[2]:
                    return
                raise Conflict(
                    f"Agent {id} does not have {self._kind} {resource_id}.",
                    error_type=self._scheduler.errors[2],
                )
            hosts.remove(agent["host"])
            self._scheduler.give(write, document, hosts, paused=True)
            self._notify(write, "remove", id, resource_id)

        self.core.store.write(context, work)

    def _notify(self, write: Write, verb: str, agent_id: str, resource_id: str) -> None:
        payload = {"agent": {"id": agent_id, f"{self._kind}_id": resource_id}}
        write.notify(f"{self._scheduler.service}_agent.{self._kind}.{verb}", payload, resource_id)
