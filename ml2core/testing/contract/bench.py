"""The server on which a driver is examined."""

import contextlib
import difflib
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from oslo_config import cfg

from ml2core.api import ConfigError, Driver, ResourceDict, Worker
from ml2core.managers.loading import implements
from ml2core.server import Server

from ..cloud import Cloud, Insides, RequestFailed
from . import rules
from .guards import caller
from .report import Report, raised
from .settings import Settings

_DEFAULTS = """
[ml2]
mechanism_drivers =
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199,physnet2:200:299
[ml2_type_vxlan]
vni_ranges = 1001:1100
[ml2_type_geneve]
vni_ranges = 1001:1100
[ml2_type_gre]
tunnel_id_ranges = 1001:1100
"""
# Base classes, adapters and the kit itself.
_PARTS_OF_DRIVERS = ("ml2core.api.", "ml2core.compat.", "ml2core.testing.")


class CannotStart(Exception):
    pass


class Bench(Cloud):
    """`first` and `last` are mechanism drivers of the kit's, which go around the configured ones.

    Whatever the configuration says, it uses its own database and no broker.
    """

    def __init__(
        self,
        contract: Settings,
        report: Report,
        directory: Path,
        first: Mapping[str, Driver] = {},
        last: Mapping[str, Driver] = {},
    ) -> None:
        self.report = report
        [self.name] = contract._manager.first_names([contract.driver])
        self.insides = Insides(self)
        self._contract = contract
        self._directory = directory
        self._first, self._last = first, last
        self._workers: list[Worker] = []
        self._threads_before = set(threading.enumerate())
        #: The first error that a request got.
        self.refusal = ""
        with self._starting("cannot start:"):
            super().__init__(
                directory, contract.config, drivers={**first, **last}, global_conf=True
            )
        # A server that is left open would keep `cfg.CONF` until it is garbage collected.
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._check_methods()
            on_failure.pop_all()

    @property
    def server(self) -> Server:
        return self._server

    @property
    def subject(self) -> Any:
        """The driver under test."""
        return self.driver(self.name)

    @property
    def has_background(self) -> bool:
        """Whether the driver may still be at work after its hook has returned."""
        return bool(self._workers or set(threading.enumerate()) - self._threads_before)

    def close(self) -> None:
        with self._cleanup:
            self._stop_workers()

    def drain(self) -> int:
        # Most steps leave no call pending, and one query finds that out.
        return super().drain() if self.insides.is_owed() else 0

    def start_workers(self) -> None:
        with self._starting("cannot start its workers:"):
            for worker in self.subject.get_workers():
                worker.start()
                self._workers.append(worker)

    def restart(self) -> None:
        """Go on with a new server and a new instance of the driver, on the same database."""
        self._stop_workers()
        self._server.stop()
        self._server = self.second_server()

    @contextlib.contextmanager
    def served_by(self, server: Server) -> Iterator[None]:
        """Send the requests of the block to another server."""
        usual, self._server = self._server, server
        try:
            yield
        finally:
            self._server = usual

    def second_server(self) -> Server:
        with self._starting("cannot start on a used database:"):
            server = super()._build(self._server.conf, {**self._first, **self._last})
            self._cleanup.callback(server.stop)
            server.app.secure()
            server.initialize()
        return server

    def attempt(self, request: Callable[..., Any], *args: Any) -> ResourceDict | None:
        """None if the request fails. The driver's spy has already recorded why."""
        try:
            return request(*args) or {}
        except RequestFailed as failure:
            self.refusal = self.refusal or failure.reply.message
            return None

    def intercept(self, names: Iterable[str], watch: Callable[..., Any]) -> None:
        """Send the server's calls of these methods to `watch(name, method, *arguments)`."""
        driver = self.subject

        def intercepted(name: str, method: Callable[..., Any], *args: Any, **named: Any) -> Any:
            # A driver's calls of its own methods are its own business.
            module = caller().f_globals["__name__"]
            if module.startswith("ml2core.") and not module.startswith(_PARTS_OF_DRIVERS):
                return watch(name, method, *args)
            return method(*args, **named)

        for name in names:
            if implements(driver, name):
                setattr(driver, name, functools.partial(intercepted, name, getattr(driver, name)))

    def _sources(self, directory: Path, text: str) -> list[str]:
        base, own = super()._sources(directory, text)
        (directory / "kit.ini").write_text(_DEFAULTS)
        return [base, f"--config-file={directory / 'kit.ini'}", *self._contract._sources, own]

    def _build(self, conf: cfg.ConfigOpts, drivers: Mapping[str, Driver]) -> Server:
        override = functools.partial(self._override, conf)
        override("DEFAULT", "state_path", str(self._directory).replace("$", "$$"))
        override("DEFAULT", "transport_url", None)
        override("DEFAULT", "auth_strategy", "noauth")
        override("database", "connection", None)
        section, option = self._contract._manager.section, self._contract._manager.option
        if section == "ml2" and self.name not in self._contract._manager.configured_names(conf):
            # First, since of two drivers for one type the first counts.
            override("ml2", option, [self.name, *conf.ml2[option]])
        mechanisms = [*self._first, *conf.ml2.mechanism_drivers, *self._last]
        override("ml2", "mechanism_drivers", mechanisms)
        return super()._build(conf, drivers)

    def _stop_workers(self) -> None:
        with self._starting("cannot stop its workers:"):
            while self._workers:
                worker = self._workers.pop()
                worker.stop()
                worker.wait()

    @contextlib.contextmanager
    def _starting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, ConfigError) else raised(error)
            self.report.fault(rules.STARTS, f"{self.name} {failure}", cause)
            raise CannotStart from None
        self.report.check(rules.STARTS, True)

    def _further_hooks(self) -> list[str]:
        """The hooks that the base class does not spell out."""
        return []

    def _check_methods(self) -> None:
        """The server would pass over these mistakes in silence."""
        driver, base = self.subject, self._contract._manager.base
        hooks = [n for n, _ in inspect.getmembers(base, inspect.isfunction) if n[0] != "_"]
        hooks += self._further_hooks()
        for name in hooks:
            method = getattr(driver, name, None)
            if inspect.iscoroutinefunction(method):
                self.report.fault(rules.STARTS, name, "is async, so it never runs. Use plain def.")
        for name, _ in inspect.getmembers(type(driver), inspect.isfunction):
            for hook in difflib.get_close_matches(name, hooks, n=1, cutoff=0.94):
                if name not in hooks and name[0] != "_" and not implements(driver, hook):
                    self.report.fault(rules.STARTS, name, f"is no hook. Did you mean {hook}?")
