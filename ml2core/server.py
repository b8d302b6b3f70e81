"""Build one server from its configuration. Nothing is global, so a process can hold several."""

from collections.abc import Mapping

from oslo_config import cfg

from ml2core import config
from ml2core.api import Driver, PeriodicWorker, Worker
from ml2core.config.options import SERVER_OPTIONS
from ml2core.db.database import Database
from ml2core.db.engine import database_url
from ml2core.db.schema import Schema
from ml2core.engine.checks import check_tables
from ml2core.journal.sweep import Sweep
from ml2core.managers.drivers import Drivers
from ml2core.plugin.driver_core import DriverCore
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.rest.app import Application
from ml2core.rpc import MessageBus
from ml2core.rpc.server import Publisher, connect


def load_drivers(conf: cfg.ConfigOpts, provided: Mapping[str, Driver] | None = None) -> Drivers:
    """Check the server's options and load its drivers. `provided` ones need no entry point."""
    config.register(conf, SERVER_OPTIONS)
    database_url(conf)
    return Drivers(conf, provided)


def check(conf: cfg.ConfigOpts) -> None:
    """Raise `ConfigError` for all that would stop `ml2 serve` and needs no connection to see."""
    Server(conf, load_drivers(conf)).app.secure()


class Server:
    """Building one opens no connection."""

    def __init__(self, conf: cfg.ConfigOpts, drivers: Drivers) -> None:
        self.conf = conf
        self.drivers = drivers
        self.database = Database(conf)
        self.schema = Schema(self.database, drivers.histories())
        self.plugin = Ml2Plugin(conf, self.database, drivers)
        self.engine = self.plugin.engine
        self.bus = MessageBus(conf, serving=False)
        self._publisher = publisher = Publisher(self.plugin, self.bus)
        self.core = DriverCore(self.plugin, self.bus, publisher)
        self.plugin.assemble(self.core)
        connect(self.plugin, self.bus, publisher)
        self.app = Application(self.plugin)
        self.sweep = Sweep(self.engine.journal)
        self._workers: list[Worker] = []

    def initialize(self) -> None:
        """Initialize the drivers. After this the server can take requests."""
        self.database.read(lambda tx: check_tables(tx.connection, self.engine.kinds.values()))
        for manager in self.drivers.managers:
            manager.initialize(self.core)

    def start(self, *, first: bool = True) -> None:
        """Begin the background work. Of a server's workers, the `first` runs what runs once."""
        self.bus.start_serving()
        self._workers = [self.sweep]
        if first:
            seconds = min(self.engine.journal.lease_seconds, 2)
            self._workers.append(PeriodicWorker(self.plugin.binder.bind_abandoned, seconds))
            self._workers.append(self.plugin.agents.worker())
            self._workers.append(PeriodicWorker(self._publisher.feeds.versions.forget_unused, 3600))
            for manager in self.drivers.managers:
                self._workers += manager.workers()
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        """Returns once the deliveries in flight have ended."""
        while self._workers:
            worker = self._workers.pop()
            worker.stop()
            worker.wait()
        self.bus.close()
        self.plugin.agents.gathered.store()
        self.database.close()
