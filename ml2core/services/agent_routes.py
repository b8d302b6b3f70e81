"""The routes by which operators see and choose the agents of a network or a router."""

from typing import Any

from ml2core.api import Conflict, NotFound, RequestContext, parsers
from ml2core.api.rules import ADMIN
from ml2core.plugin.resource import Action
from ml2core.plugin.validation import parse_value
from ml2core.plugin.write import Write

from .scheduling import Scheduler, hosts_of


class AgentRoutes:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._plugin = scheduler, scheduler.plugin
        self._kind, self._agent_type = scheduler.kind, scheduler.agent_type

    def attach(self) -> None:
        plugin, service = self._plugin, self._scheduler.service
        agents, one = f"{service}-agents", f"{service}-{self._kind}"
        of_resource = Action("GET", f"{{id}}/{agents}", self._list_agents, rule=f"get_{agents}")
        path = f"{{id}}/{one}s"
        of_agent = [
            Action("GET", path, self._list_hosted, rule=f"get_{one}s"),
            Action("POST", path, self._add, status=201, rule=f"create_{one}"),
            Action("DELETE", path + "/{resource_id}", self._remove, rule=f"delete_{one}"),
        ]
        plugin.resources[self._kind].actions.append(of_resource)
        plugin.agents.actions += of_agent
        plugin.rules |= {action.rule: ADMIN for action in (of_resource, *of_agent)}
        plugin.aliases[f"{service}_agent_scheduler"] = f"Choosing a {self._kind}'s agents"

    def _list_agents(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self._plugin.show(context, self._kind, id)
        hosts = hosts_of(self._plugin.documents(self._kind, [id]).get(id, {}))
        filters = {"agent_type": [self._agent_type], "host": hosts}
        return {"agents": self._plugin.search(context, "agent", filters)}

    def _list_hosted(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        agent = self._plugin.show(context, "agent", id)
        ids = (
            self._scheduler.ids_on(agent["host"]) if agent["agent_type"] == self._agent_type else []
        )
        return {f"{self._kind}s": self._plugin.search(context, self._kind, {"id": ids})}

    def _add(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        key = f"{self._kind}_id"
        resource_id = parse_value("the body", parsers.record({key: parsers.text()}), body)[key]

        def work(write: Write) -> None:
            agent, document = write.get_one("agent", id), write.lock_one(self._kind, resource_id)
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

        self._plugin.write(context, work)
        return {}

    def _remove(self, context: RequestContext, body: Any, id: str, resource_id: str) -> None:
        def work(write: Write) -> None:
            agent, document = write.get_one("agent", id), write.lock_one(self._kind, resource_id)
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

        self._plugin.write(context, work)
