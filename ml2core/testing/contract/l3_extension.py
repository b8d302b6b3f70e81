"""The examination of an L3 agent's extension, on routers that a real server describes.

The kit calls the hooks itself, in its own thread, since an agent would hide what they raise.
"""

import contextlib
import copy
import functools
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from oslo_config import cfg

from ml2core import config
from ml2core.agent.l3 import L3AgentExtension, L3AgentExtensionAPI, RouterInfo
from ml2core.agent.l3.router import Router
from ml2core.api import ApiError, Driver, RequestContext, ResourceDict, constants
from ml2core.api.commands import CommandFailed, Commands
from ml2core.config.options import AGENT_OPTIONS
from ml2core.managers.loading import DriverManager
from ml2core.rpc import topics
from ml2core.rpc.callbacks import ConsumerRegistry
from ml2core.rpc.feeds import Follower
from ml2core.server import Server

from ..machines import Machine
from . import rules
from .bench import Bench
from .report import Report, Rule, raised
from .settings import Settings

_HOST = "host-1"


class Installed(DriverManager[Any]):
    """Only to find them: an agent loads them with its own manager."""

    group = "ml2core.agent.l3.extensions"
    section = "agent"
    option = "extensions"
    base: ClassVar[Any] = L3AgentExtension


@dataclass(frozen=True)
class _NoPrograms(Commands):
    """For a user who cannot make namespaces: each program succeeds, and says nothing."""

    asked: list[object] = field(default_factory=list)

    def _run(self, words: Sequence[object], stdin: str) -> subprocess.CompletedProcess[str]:
        self.asked.append(words)
        return subprocess.CompletedProcess([], 0, "", "")


def examine(contract: Settings, report: Report, directory: Path) -> None:
    with _Examination(contract, report, directory) as examination:
        examination.run()


class _Examination(Bench):
    @functools.cached_property
    def subject(self) -> Any:
        with self._starting("cannot be loaded:"):
            if not (found := Installed.installed().get(self._contract.driver)):
                raise LookupError(f"it is no entry point in {Installed.group}")
            if not isinstance(extension := found.build(self.server.conf), L3AgentExtension):
                raise TypeError("it is no L3AgentExtension")
            config.register(self.server.conf, extension.options)
        return extension

    def _build(self, conf: cfg.ConfigOpts, drivers: Mapping[str, Driver]) -> Server:
        config.register(conf, AGENT_OPTIONS)
        plugins = ["router", "firewall", *conf.service_plugins]
        self._override(conf, "DEFAULT", "service_plugins", plugins)
        return super()._build(conf, drivers)

    def run(self) -> None:
        self.server.bus.start_serving()
        self.agent(_HOST, constants.AGENT_TYPE_L3)
        router = self.create("router")
        self._id, path = router["id"], f"routers/{router['id']}"
        self._infos: dict[str, RouterInfo] = {}
        self._pushed: dict[str, list[Any]] = {}
        self._make_namespace()
        self._start()
        self._scene("a router with no ports", "add_router")

        self.subnet(outside := self.network({"router:external": True}), "203.0.113.0/24")
        self.update("router", router, external_gateway_info={"network_id": outside["id"]})
        inside = self.network()
        subnets = [self.subnet(inside, cidr)["id"] for cidr in ("10.0.0.0/24", "fd00::/64")]
        replies = [
            self.request("PUT", f"{path}/add_router_interface", {"subnet_id": s}) for s in subnets
        ]
        self.create(
            "floatingip", floating_network_id=outside["id"], port_id=(vm := self.port(inside))["id"]
        )
        group = {"firewall_group": {"ports": [reply.body["port_id"] for reply in replies]}}
        self.call("POST", "fwaas/firewall_groups", group)
        self._scene("a gateway, interfaces, a floating IP and a firewall group", "update_router")

        self._start()
        self._scene("a restart of the agent", "add_router", is_repeat=True)

        self.delete("port", vm)
        for subnet_id in subnets:
            self.call("PUT", f"{path}/remove_router_interface", {"subnet_id": subnet_id})
        self.update("router", router, external_gateway_info=None)
        self._scene("the loss of its ports", "update_router")

        self._start()
        self.report.scene = "a router that left while the agent was down"
        self._hook("delete_router", rules.BEARS_ROUTERS)
        self._infos.clear()
        self.report.scene = "pushes about what is not on this host"
        for event in ("updated", "deleted"):
            self._push(event, rules.BEARS_ROUTERS)

    def _make_namespace(self) -> None:
        self._router: Router | None = None
        self._commands: Commands = _NoPrograms(f"qrouter-{self._id}")
        try:
            self._host = Machine(self._cleanup).commands
        except CommandFailed:
            return
        self._router = Router(self._host, self._directory / self._id)
        self._commands = self._router.namespace.commands
        self._cleanup.callback(self._router.remove)
        self._router.prepare()

    def _start(self) -> None:
        """With a new instance."""
        resources = ConsumerRegistry(self.core.bus)
        self._cleanup.callback(resources.unsubscribe_all)
        feeds = Follower(self.core.bus, _HOST, self.server.conf.agent.resync_interval)
        self._cleanup.callback(feeds.stop)
        del self.subject
        extension = self.subject
        with self._starting("cannot start:"):
            extension.conf, extension.resources = self.server.conf, resources
            extension.feeds = feeds.subscribe(lambda *_: None)
            extension.consume_api(L3AgentExtensionAPI(self._infos, lambda *_: None))
            extension.initialize(self.core.bus, "l3")
            self._handlers = {}
            for kind, handler in extension.resource_handlers().items():
                if not isinstance(kind, str):
                    resources.register_resource_class(kind)
                name = kind if isinstance(kind, str) else kind.obj_name()
                self._handlers[resources.resource_class(name).obj_name()] = handler

    def _scene(self, scene: str, hook: str, is_repeat: bool = False) -> None:
        self.report.scene = scene
        asked = {"host": _HOST, "router_ids": [self._id]}
        [data] = self.core.bus.call(None, topics.L3_PLUGIN, "sync_routers", asked)
        self._infos[self._id] = RouterInfo(data, self._commands)
        self.subject.feeds.follow(self.subject.feeds.names, fresh=True)
        for name in self._handlers:
            # The server may have no such type: it could be that of a plugin that is not loaded.
            with contextlib.suppress(ApiError):
                self._pushed[name] = self.subject.resources.bulk_pull(name) or self._pushed.get(
                    name, []
                )
        before = self._state()
        self._round(data, hook, rules.BEARS_ROUTERS)
        settled = before if is_repeat else self._state()
        self._round(data, "update_router", rules.ROUTER_REPEAT)
        same = self._state() == settled
        self.report.check(rules.ROUTER_REPEAT, same, hook, "changed the namespace when repeated")

    def _round(self, data: ResourceDict, hook: str, rule: Rule) -> None:
        closed = self._hook("guard_ports", rule) or ()
        if self._router:
            self._router.converge(data, self._host.device_indexes(), closed, may_open=True)
        before = self._state(owned=True)
        self._hook(hook, rule)
        self._push("updated", rule)
        if self._router:
            same = self._state(owned=True) == before
            self.report.check(
                rules.HANDS_OFF, same, hook, "or a handler changed what is the agent's"
            )

    def _hook(self, name: str, rule: Rule) -> Any:
        data = copy.deepcopy(self._infos[self._id].router)
        return self._call(rule, name, getattr(self.subject, name), data)

    def _push(self, event: str, rule: Rule) -> None:
        for table in sorted(self.subject.feeds.names):
            self._call(rule, "feed_changed", lambda _, n: self.subject.feed_changed(n, None), table)
        for name, found in self._pushed.items():
            if found:
                self._call(rule, f"The handler of {name}", self._handlers[name], name, found, event)

    def _call(self, rule: Rule, where: str, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            result = method(RequestContext(), *arguments)
        except Exception as error:
            if isinstance(self._commands, _NoPrograms) and self._commands.asked:
                self.report.leave_undecided(rule, "it needs real programs; run the kit as root")
            else:
                self.report.fault(rule, where, raised(error))
            return None
        self.report.check(rule, True)
        return result

    def _state(self, owned: bool = False) -> object:
        """What the namespace holds, or just the agent's part."""
        if not self._router:
            return None
        run, listed = self._commands.run, "table inet router" if owned else "ruleset"
        devices = (self._router.namespace.devices() or {}).values()
        return (
            run("nft", "--stateless", "--terse", f"list {listed}", ok=(0, 1)),
            [run("ip", f, "route", "show", *["proto", "static"] * owned) for f in ("-4", "-6")],
            [("UP" in each["flags"], {a["local"] for a in each["addr_info"]}) for each in devices],
        )
