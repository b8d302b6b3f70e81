"""Load an agent's extensions, and keep each from harming the agent or another."""

import copy
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from importlib import metadata
from typing import Any, ClassVar

from oslo_config import cfg
from stevedore import NamedExtensionManager

from ml2core import config
from ml2core.api import ApiError, Bus, ConfigError
from ml2core.rpc.callbacks import ConsumerCallback, ConsumerRegistry, Resource
from ml2core.rpc.feeds import Follower, Name, Subscription

LOG = logging.getLogger(__name__)

_LONGEST_BACKLOG = 10_000


class AgentExtension:
    """The base class of agents' extensions.

    It is built with no arguments. Each extension has one thread, which runs all its hooks and
    handlers.
    """

    #: Its options, by ini section.
    options: ClassVar[Mapping[str, Sequence[cfg.Opt]]] = {}

    #: These are set before any hook runs. `resources` has `pull` and `bulk_pull`.
    conf: cfg.ConfigOpts
    resources: ConsumerRegistry
    #: Use it to `follow` tables. The host then gets updates to those tables only.
    feeds: Subscription

    def consume_api(self, agent_api: Any) -> None:
        """Receive what this kind of agent offers to extensions."""

    def initialize(self, connection: Bus, driver_type: str) -> None:
        """Set the extension up. If this raises, the extension stays off; with `ConfigError`, the
        agent does not start.
        """

    def feed_changed(self, name: Name, items: Collection[str] | None) -> None:
        """Called when these items of a followed table have changed. With None, any may have."""

    def resource_handlers(self) -> Mapping[str | type[Resource], ConsumerCallback]:
        """The handler of pushes for each type that it wants: a known name, or a new class.

        The host then receives every push of that type, from the whole cloud.
        """
        return {}


class AgentExtensionManager(NamedExtensionManager[Any]):
    """The extensions of one entry-point group, in the configured order."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        namespace: str,
        names: Sequence[str],
        base: type[AgentExtension] = AgentExtension,
    ) -> None:
        """Each must be a subclass of `base`, which declares the hooks."""

        def missing(unknown: Any) -> None:
            installed = ", ".join(sorted(metadata.entry_points(group=namespace).names)) or "none"
            raise ConfigError(f"the agent extension {min(unknown)!r} is not one of: {installed}")

        def broken(_: object, entry_point: metadata.EntryPoint, error: BaseException) -> None:
            raise ConfigError(f"cannot load the agent extension {entry_point.name!r}: {error!r}")

        super().__init__(
            namespace,
            list(dict.fromkeys(names)),
            invoke_on_load=True,
            name_order=True,
            on_missing_entrypoints_callback=missing,
            on_load_failure_callback=broken,
        )
        # An extension may have two names, and must not run twice.
        first = {each.entry_point.value: each for each in reversed(self.extensions)}
        self.extensions = [each for each in self.extensions if each in first.values()]
        self._conf = conf
        self._base = base
        self._runners: list[_Runner] = []
        for extension in self.extensions:
            if not isinstance(extension.obj, base):
                raise ConfigError(
                    f"the agent extension {extension.name!r} is not a subclass of {base.__name__}"
                )
            config.register(conf, extension.obj.options)

    def list_entry_points(self) -> list[metadata.EntryPoint]:
        # stevedore's own would write a cache into the user's home.
        return list(metadata.entry_points(group=self.namespace))

    def initialize(
        self,
        connection: Bus,
        driver_type: str,
        agent_api: object,
        resources: ConsumerRegistry,
        on_connect: Callable[[], object] | None = None,
        feeds: Follower | None = None,
    ) -> None:
        """Start the extensions. `on_connect` runs whenever their pushes may have been lost."""

        def start(runner: _Runner) -> None:
            extension = runner.extension
            extension.conf, extension.resources = self._conf, resources
            if feeds:
                tell = functools.partial(runner.submit, "feed_changed", extension.feed_changed)
                extension.feeds = feeds.subscribe(tell)
            extension.consume_api(agent_api)
            extension.initialize(connection, driver_type)
            for kind, handler in extension.resource_handlers().items():
                if not isinstance(kind, str):
                    resources.register_resource_class(kind)
                name = kind if isinstance(kind, str) else kind.obj_name()
                deliver = functools.partial(runner.submit, f"the handler of {name}", handler)
                resources.register(deliver, name, on_connect=on_connect)
            runner.ready = True
            # One that was slow to start has missed the agent's first calls.
            if on_connect:
                on_connect()

        for loaded in self.extensions:
            runner = _Runner(loaded.name, loaded.obj, self._conf.agent.extension_timeout)
            self._runners.append(runner)
            started = runner.submit("initialize", start, runner)
            wait([started], self._conf.agent.extension_timeout)
            if started.done() and isinstance(error := started.exception(), ConfigError):
                raise error

    def active_names(self) -> list[str]:
        """The names of the extensions that have started, and are not stuck in a hook."""
        return [runner.name for runner in self._runners if runner.ready and not runner.is_stuck]

    def notify(self, hook: str, *arguments: object) -> None:
        """Have each extension's hook called, with its own copy of the arguments. Do not wait."""
        self._submit(hook, arguments)

    def call(self, hook: str, *arguments: object) -> dict[str, Future[Any]]:
        """Like `notify`, but wait until each has ended or is stuck. The result is by name."""
        calls = self._submit(hook, arguments)
        deadline = time.monotonic() + self._conf.agent.extension_timeout
        for runner, future in calls.items():
            if not runner.is_stuck and wait([future], deadline - time.monotonic()).not_done:
                LOG.warning("Continuing without %s of the extension %s", hook, runner.name)
        return {runner.name: future for runner, future in calls.items()}

    def stop(self) -> None:
        for runner in self._runners:
            runner.stop()

    def _submit(self, hook: str, arguments: Sequence[object]) -> dict["_Runner", Future[Any]]:
        return {
            runner: runner.submit(hook, getattr(runner.extension, hook), *copy.deepcopy(arguments))
            for runner in self._runners
            if runner.ready
            and getattr(type(runner.extension), hook) is not getattr(self._base, hook, None)
        }


class _Runner:
    """One extension's thread. An executor would not do: it is joined when the process exits."""

    def __init__(self, name: str, extension: Any, patience: float) -> None:
        self.name = name
        self.extension = extension
        self.ready = False
        self._patience = patience
        self._busy_since: float | None = None
        self._stopped = False
        self._jobs: queue.SimpleQueue[tuple[str, Callable[[], Any], Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        threading.Thread(target=self._run, name=f"extension {name}", daemon=True).start()

    @property
    def is_stuck(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since >= self._patience

    def submit(self, what: str, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        future: Future[Any] = Future()
        if self._jobs.qsize() < _LONGEST_BACKLOG:
            self._jobs.put((what, functools.partial(function, *arguments), future))
        else:
            future.set_exception(TimeoutError(f"the extension {self.name} is too far behind"))
        return future

    def stop(self) -> None:
        self._stopped = True
        self._jobs.put(None)

    def _run(self) -> None:
        while (job := self._jobs.get()) and not self._stopped:
            what, function, future = job
            self._busy_since = time.monotonic()
            try:
                future.set_result(function())
            except BaseException as error:
                unforeseen = not isinstance(error, ApiError | ConfigError)
                LOG.error(
                    "The extension %s failed in %s: %s", self.name, what, error, exc_info=unforeseen
                )
                future.set_exception(error)
            self._busy_since = None
