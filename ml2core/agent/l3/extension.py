"""The hooks of an L3 agent extension, and the API that it may use."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from oslo_config import cfg

from ml2core.api import NotFound, RequestContext, ResourceDict
from ml2core.api.commands import Commands

from ..extensions import AgentExtension, AgentExtensionManager
from .plan import device_name


@dataclass(frozen=True)
class RouterInfo:
    """A router on this host. It is a copy, which does not follow later changes."""

    #: As the API shows it, with `_interfaces`, `gw_port`, `_floatingips` and `_pf_floatingips`.
    router: ResourceDict
    #: Runs programs in the router's namespace.
    commands: Commands

    @property
    def router_id(self) -> str:
        return str(self.router["id"])

    @property
    def ns_name(self) -> str:
        return str(self.commands.namespace)

    @property
    def internal_ports(self) -> list[ResourceDict]:
        """The interfaces. Each port also has its `mtu` and its `subnets`."""
        return list(self.router["_interfaces"])

    def device_name(self, port_id: str) -> str:
        """The name, inside the namespace, of an interface or of the gateway."""
        return device_name(self.router, port_id)


class L3AgentExtensionAPI:
    """What an extension may ask of the L3 agent.

    It knows a router from before the router's first hook until `delete_router` has returned.
    """

    def __init__(self, routers: Mapping[str, RouterInfo], mark: Callable[..., None]) -> None:
        self._routers, self._mark = routers, mark

    def get_routers(self) -> list[RouterInfo]:
        return self._find(lambda router: True)

    def get_router_info(self, router_id: str) -> RouterInfo | None:
        info = self._routers.get(router_id)
        return info and _copy(info)

    def get_router_hosting_port(self, port_id: str) -> RouterInfo | None:
        """The router of which this port is an interface."""
        found = self._find(lambda router: any(p["id"] == port_id for p in router["_interfaces"]))
        return next(iter(found), None)

    def get_routers_in_project(self, project_id: str) -> list[RouterInfo]:
        return self._find(lambda router: router["project_id"] == project_id)

    def is_router_in_namespace(self, router_id: str) -> bool:
        return router_id in self._routers

    def execute(self, router_id: str, *words: object, stdin: str = "") -> str:
        """Run a program in the router's namespace, with no shell, and return its output.

        Raises `NotFound` for a router that is not here, and `CommandFailed`.
        """
        if (info := self._routers.get(router_id)) is None:
            raise NotFound(f"Router {router_id} is not on this host.", error_type="RouterNotFound")
        return info.commands.run(*words, stdin=stdin)

    def refresh_routers(self, router_ids: Iterable[str]) -> None:
        """Have the agent check these routers soon, with `guard_ports` and `update_router`."""
        self._mark(*router_ids)

    def _find(self, fits: Callable[[ResourceDict], bool]) -> list[RouterInfo]:
        return [_copy(info) for info in list(self._routers.values()) if fits(info.router)]


def _copy(info: RouterInfo) -> RouterInfo:
    return replace(info, router=copy.deepcopy(info.router))


class L3AgentExtension(AgentExtension):
    """An extension of the L3 agent, loaded from an entry point in `ml2core.agent.l3.extensions`. A
    hook's `data` is `RouterInfo.router`.
    """

    #: If True, no interface or gateway is brought up until `guard_ports` has returned.
    fail_closed: ClassVar[bool] = False

    agent_api: L3AgentExtensionAPI

    def consume_api(self, agent_api: L3AgentExtensionAPI) -> None:
        self.agent_api = agent_api

    def guard_ports(self, context: RequestContext, data: ResourceDict) -> Collection[str]:
        """Set up or repair whatever must be in place before traffic flows.

        It runs once the namespace exists, before each change to it and at each repair, and the
        agent waits for it. Return the ids of the interfaces that must be down.
        """
        return ()

    def add_router(self, context: RequestContext, data: ResourceDict) -> None:
        """Called when a router has been set up, or is found in place after a restart of the
        agent.
        """

    def update_router(self, context: RequestContext, data: ResourceDict) -> None:
        """Called when a router has changed, and again at each resync."""

    def delete_router(self, context: RequestContext, data: ResourceDict) -> None:
        """Called before a router leaves this host, while its namespace still exists."""


class L3AgentExtensionManager(AgentExtensionManager):
    def __init__(self, conf: cfg.ConfigOpts, defaults: Sequence[str] = ()) -> None:
        """`defaults` are loaded if the configuration says nothing of extensions."""
        names = [*(conf.extension_drivers or ()), *conf.agent.extensions]
        chosen = names if names or conf.extension_drivers is not None else defaults
        super().__init__(conf, "ml2core.agent.l3.extensions", chosen, L3AgentExtension)

    def lacking(self, router: ResourceDict) -> list[str]:
        """The extensions that the server says the router needs, and that are not loaded."""
        loaded = set(self.names())
        required = router.get("_required_extensions", ())
        return [spellings[0] for spellings in required if loaded.isdisjoint(spellings)]

    def guard_ports(self, context: RequestContext, router: ResourceDict) -> tuple[set[str], bool]:
        """The interfaces that must be down, and whether the others may be brought up."""
        calls = self.call("guard_ports", context, router)
        answers = {
            name: call.result()
            for name, call in calls.items()
            if call.done() and not call.exception()
        }
        closed = {
            each
            for answer in answers.values()
            if isinstance(answer, Collection)
            for each in answer
            if isinstance(each, str)
        }
        guards = (each.name for each in self.extensions if each.obj and each.obj.fail_closed)
        return closed, all(name in answers for name in guards)
