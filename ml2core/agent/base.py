"""The loop by which an agent converges, and its heartbeat."""

import functools
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.api import FOLLOWS_FEEDS, ApiError, Bus, Listener, Worker
from ml2core.api.commands import CommandFailed, Commands
from ml2core.config.options import AGENT_OPTIONS
from ml2core.rpc import PluginClient
from ml2core.rpc.callbacks import ConsumerRegistry
from ml2core.rpc.feeds import Follower

from .extensions import AgentExtensionManager

LOG = logging.getLogger(__name__)

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
# A call to a server that is down holds up the repair of the host for this long.
_CALL_SECONDS = 15
_STOP_SECONDS = 3.0


@dataclass(frozen=True)
class Work:
    """What has been marked since the last pass."""

    #: Messages may have been lost: ask the server for everything. The first pass has it.
    resync: bool = False
    #: What was given to `Agent.mark`.
    marked: frozenset[Hashable] = frozenset()
    #: For an agent that `follows_feeds`, in place of the periodic resync: repeat the extensions'
    #: hooks, and try again what no message would announce.
    review: bool = False


class Agent(ABC):
    """Messages only mark work. One thread does it, in passes of `learn`, `apply` and `report`.

    A step that raises is tried again, with the same work. Stopping leaves the host as it is.
    """

    #: For the heartbeat.
    agent_type: str
    binary: str
    topic = "N/A"
    availability_zone: str | None = None
    #: Whether it gets all changes through `feeds`, and so needs no periodic full resync.
    follows_feeds = False

    def __init__(self, conf: cfg.ConfigOpts, bus: Bus, commands: Commands | None = None) -> None:
        """A subclass checks its options here, and touches neither the host nor the bus."""
        config.register(conf, AGENT_OPTIONS)
        conf.set_default("rpc_response_timeout", _CALL_SECONDS)
        self.conf = conf
        self.host: str = conf.host
        self.bus = bus
        self.commands = commands or Commands()
        self.plugin = PluginClient(bus, self.host)
        self.resources = ConsumerRegistry(bus)
        #: A subclass that has extensions sets this, and initializes it in `initialize`.
        self.extensions: AgentExtensionManager | None = None
        #: Started after `initialize`, and stopped with the agent.
        self.workers: list[Worker] = []
        #: Stopped with the agent.
        self.listeners: list[Listener] = []
        self._lock = threading.Lock()
        self._marked: set[Hashable] = set()
        self._must_resync = True
        self._review_at = 0.0
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._loop = threading.Thread(target=self._converge, name="converge", daemon=True)
        self._complaints: dict[str, str] = {}

    @functools.cached_property
    def feeds(self) -> Follower:
        """Its copies of the server's tables. It is started and stopped with the agent."""
        name = f"{self.agent_type} on {self.host}"
        return Follower(self.bus, name, self.conf.agent.resync_interval, self.relearn)

    @abstractmethod
    def initialize(self) -> None:
        """Check the host, raising `ConfigError`, and subscribe. The server may be down."""

    @abstractmethod
    def configurations(self) -> dict[str, Any]:
        """For the heartbeat, from whose thread it is called."""

    @abstractmethod
    def learn(self, work: Work) -> None:
        """Ask the server what the host should have. If it raises, it must have changed nothing."""

    @abstractmethod
    def apply(self, repair: bool) -> None:
        """Make the host match what was last learnt. It never runs before the first `learn` ends.

        Unless `repair` is set, it may assume that nobody else has changed the host.
        """

    def report(self) -> None:  # noqa: B027
        """Tell the server what came of it."""

    def mark(self, *keys: Hashable) -> None:
        """Have a pass run soon, with these keys in its work. Any thread may call it."""
        with self._lock:
            self._marked.update(keys)
        self._woken.set()

    def resync(self) -> None:
        """Ask for everything, the feeds' tables too. Give it to listeners as their `on_connect`."""
        self.feeds.fetch_all_soon()
        self.relearn()

    def relearn(self) -> None:
        """Have a pass run with `resync` in its work."""
        with self._lock:
            self._must_resync = True
        self._woken.set()

    def review_soon(self) -> None:
        """Bring the periodic pass forward, but not to the same moment on every host."""
        with self._lock:
            self._review_at = min(self._review_at, time.monotonic() + self.feeds.turn())
        self._woken.set()

    def start(self) -> None:
        self.workers.append(self.feeds)
        self.initialize()
        for worker in self.workers:
            worker.start()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        self._loop.start()
        LOG.info("The %s of host %s has started", self.agent_type, self.host)

    def stop(self) -> None:
        """End the work. A pass that waits for the server is abandoned."""
        for listener in self.listeners:
            listener.stop()
        self._stopping.set()
        self._woken.set()
        if self._loop.is_alive():
            self._loop.join(_STOP_SECONDS)
        self.resources.unsubscribe_all()
        if self.extensions:
            self.extensions.stop()
        for worker in self.workers:
            worker.stop()
        for worker in self.workers:
            worker.wait()

    def _converge(self) -> None:
        options = self.conf.agent
        repair_at = 0.0
        has_learnt = False
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            self._woken.clear()
            work = self._take_work()
            learnt = self._attempt("learn from the server", self.learn, work)
            has_learnt |= learnt
            if not learnt:
                self._put_back(work)
            repair = time.monotonic() >= repair_at
            applied = has_learnt and self._attempt("configure the host", self.apply, repair)
            if not applied:
                repair_at = 0.0
            elif repair:
                repair_at = time.monotonic() + options.repair_interval
            if learnt and applied and self._attempt("report to the server", self.report):
                pause = _FIRST_PAUSE
                self._woken.wait(min(repair_at, self._review_at) - time.monotonic())
            else:
                self._stopping.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _take_work(self) -> Work:
        with self._lock:
            is_due = time.monotonic() >= self._review_at
            resync = self._must_resync or (is_due and not self.follows_feeds)
            work = Work(resync, frozenset(self._marked), review=is_due and self.follows_feeds)
            if is_due or resync:
                self._review_at = time.monotonic() + self.conf.agent.resync_interval
            self._must_resync = False
            self._marked.clear()
        return work

    def _put_back(self, work: Work) -> None:
        with self._lock:
            self._marked.update(work.marked)
            self._must_resync |= work.resync
            if work.review:
                self._review_at = 0.0

    def _attempt(self, task: str, step: Callable[..., object], *arguments: object) -> bool:
        """Run a step. A failure that repeats is logged once."""
        if self._stopping.is_set():
            return False
        try:
            step(*arguments)
        except Exception as error:
            if self._complaints.get(task) != str(error) and not self._stopping.is_set():
                foreseen = isinstance(error, ApiError | CommandFailed)
                LOG.warning("Cannot %s, and will try again: %s", task, error, exc_info=not foreseen)
            self._complaints[task] = str(error)
            return False
        if self._complaints.pop(task, None) is not None:
            LOG.info("Able to %s again", task)
        return True

    def _beat(self) -> None:
        interval = self.conf.agent.report_interval
        starting = True
        while not self._stopping.is_set():
            sent = self._attempt("send a heartbeat", self._send_heartbeat, starting)
            starting &= not sent
            self._stopping.wait(interval if sent else min(interval, 1 + self.feeds.turn()))

    def _send_heartbeat(self, starting: bool) -> None:
        configurations = self.configurations()
        if self.follows_feeds:
            configurations = configurations | {FOLLOWS_FEEDS: True}
        if self.extensions:
            configurations = configurations | {"extensions": self.extensions.active_names()}
        state: dict[str, Any] = {
            "agent_type": self.agent_type,
            "binary": self.binary,
            "host": self.host,
            "topic": self.topic,
            "configurations": configurations,
            "resource_versions": self.resources.resource_versions,
        }
        if self.availability_zone:
            state["availability_zone"] = self.availability_zone
        if starting:
            state["start_flag"] = True
        status = self.plugin.report_state(state)
        if status == "revived" and self.follows_feeds:
            self.feeds.check_soon()
            self.review_soon()
        elif status != "alive" or starting:
            # Until it knows this agent and its versions, the server may have sent it nothing.
            self.relearn()
