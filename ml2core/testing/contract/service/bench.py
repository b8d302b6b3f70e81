"""The server on which a service plugin is examined, with the policy in force and no Keystone."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from ml2core.access.caller import Caller
from ml2core.access.defaults import default_policy
from ml2core.access.gate import Gate
from ml2core.access.identity import ANONYMOUS
from ml2core.access.policy import Policy
from ml2core.api import Action, Change, Conflict, Driver, Recipient, Resource, ResourceExtension
from ml2core.engine.kind import Kind
from ml2core.managers.extension_manager import ExtensionManager
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.server import Server, load_drivers

from ...cloud import ApiClient, Cloud
from ..bench import Bench
from ..guards import Forbidden, no_io
from ..report import Report
from . import rules

_IN_TRANSACTION = (
    "before_create",
    "before_delete",
    "prepare",
    "changed",
    "create",
    "update",
    "delete",
)
# Built-in plugins that need another, so that `ml2 drivers test` needs no file for them.
_NEEDED = {"firewall": ("router",)}
_ROLES = {"admin": ("admin", "manager", "member", "reader"), "member": ("member", "reader")}


class _TrustingGate(Gate):
    """A token is a project and a role, such as "red member"."""

    def __init__(self, plugin: Ml2Plugin) -> None:
        super().__init__(plugin)
        self.policy = Policy(plugin.conf, default_policy(plugin))

    def identify(self, environ: Mapping[str, Any]) -> Caller:
        project, _, role = environ.get("HTTP_X_AUTH_TOKEN", "").partition(" ")
        return Caller(project, "kit", _ROLES[role]) if role else ANONYMOUS


class _Veto(Recipient):
    """It is asked after every hook of a write, so its refusal rolls all of them back."""

    name = "kit-veto"
    is_on = False

    def wants(self, change: Change) -> bool:
        if self.is_on:
            raise Conflict("The contract kit refuses this request.", error_type="KitVeto")
        return False

    def deliver(self, changes: Sequence[Change]) -> None:
        pass


class _Observed(Cloud):
    """Turns the plugin on, and notes what it adds to each server that is built."""

    name: str
    report: Report
    parts: Sequence[ResourceExtension[Any]]

    def _build(self, conf: cfg.ConfigOpts, drivers: Mapping[str, Driver]) -> Server:
        plugins = [*conf.service_plugins, *_NEEDED.get(self.name, ()), self.name]
        self._override(conf, "DEFAULT", "service_plugins", plugins)
        if self.name in ExtensionManager.installed():
            # As with qos, the two go together.
            extensions = [*conf.ml2.extension_drivers, self.name]
            self._override(conf, "ml2", "extension_drivers", extensions)
        loaded = load_drivers(conf, drivers)
        plugin: Any = loaded.services.drivers[self.name]
        plugin.get_api_resources = functools.cache(_listed(plugin.get_api_resources))
        plugin.get_api_actions = functools.cache(_listed(plugin.get_api_actions))
        server = Server(conf, loaded)
        self.parts = plugin.get_api_resources()
        self.actions: Sequence[Action] = plugin.get_api_actions()
        for part in self.parts:
            for name in _IN_TRANSACTION:
                if getattr(type(part), name, None) not in (None, getattr(Resource, name)):
                    where = f"{type(part).__name__}.{name}"
                    setattr(part, name, functools.partial(self._watch, where, getattr(part, name)))
        self.veto = _Veto()
        server.engine.journal.add_recipient(self.veto)
        return server

    def _watch(self, where: str, hook: Callable[..., Any], *args: Any, **named: Any) -> Any:
        try:
            with no_io(self.report, where):
                return hook(*args, **named)
        except Forbidden:
            raise Conflict(f"The contract kit stopped {where}.") from None


def _listed(method: Callable[[], Sequence[Any]]) -> Callable[[], list[Any]]:
    return lambda: list(method())


class ServiceBench(Bench, _Observed):
    def __enter__(self) -> "ServiceBench":
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            self._guard()
            on_error.pop_all()
        return self

    @property
    def subject(self) -> Any:
        return self.server.drivers.services.drivers[self.name]

    @property
    def kinds(self) -> list[Kind]:
        """Those that the plugin adds or extends, and that belong to projects or to admins."""
        touched = [k for k in self.server.engine.kinds.values() if self.own_parts(k)]
        return [k for k in touched if k.resource in self.parts or "project_id" in k.by_name]

    def own_parts(self, kind: Kind) -> list[ResourceExtension[Any]]:
        """A kind may be that of a server before a restart, so it is looked up again."""
        return [part for part in self.server.engine.kinds[kind.name].parts if part in self.parts]

    def restart(self) -> None:
        super().restart()
        self._guard()
        self.start_workers()

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """Every write of the block is rolled back, just before its commit."""
        self.veto.is_on = True
        try:
            yield
        finally:
            self.veto.is_on = False

    def _guard(self) -> None:
        with self._starting("cannot start with authentication:"):
            self.server.app.gate = _TrustingGate(self.server.plugin)


class User(ApiClient):
    """Whatever it sends, the answer must be no 500."""

    def __init__(self, bench: ServiceBench, project: str, role: str) -> None:
        self._bench, self.project, self._token = bench, project, f"{project} {role}"

    def _send(
        self, method: str, target: str, data: bytes | None, headers: dict[str, str]
    ) -> tuple[int, bytes, dict[str, str]]:
        reply = self._bench._send(method, target, data, headers | {"X-Auth-Token": self._token})
        route = "/".join("{id}" if len(word) == 36 else word for word in target.split("/"))
        sent = f"the body {data.decode()[:200]}" if data else "no body"
        self._bench.report.check(
            rules.NO_CRASH, reply[0] != 500, f"{method} {route}", f"got a 500 for {sent}"
        )
        return reply
