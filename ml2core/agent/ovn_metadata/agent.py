"""The metadata agent of an OVN host."""

import logging
import threading
import time

from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError, ServiceUnavailable, constants
from ml2core.api.commands import CommandFailed, Commands
from ml2core.config.metadata import OVN_METADATA_OPTIONS
from ml2core.config.options import AGENT_OPTIONS

from ..hosting import Troubles
from ..metadata.nova import Guest
from ..metadata.relay import Relay
from ..metadata.server import Question
from . import southbound
from .namespaces import Namespaces, Switch
from .networks import Networks

LOG = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_PROGRAMS = {"ip": "iproute2", "ethtool": "ethtool", "haproxy": "haproxy"}


class OvnMetadataAgent:
    """One thread follows the database, and another makes the host match. Stopping changes nothing.

    While the database is unreachable it answers from the rows that it has, by which OVN still
    forwards.
    """

    agent_type = constants.AGENT_TYPE_OVN_METADATA

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands | None = None) -> None:
        config.register(conf, AGENT_OPTIONS)
        config.register(conf, OVN_METADATA_OPTIONS)
        southbound.set_up_tls(conf)
        self._conf, self._commands = conf, commands or Commands()
        self._switch = Switch(conf, self._commands)
        self._namespaces = Namespaces(conf, self._commands, self._switch)
        self._relay = Relay(conf, self._find)
        self._troubles = Troubles(LOG, "Cannot %s, and will try again: %s")
        #: None until the database has answered.
        self._networks: Networks | None = None
        self._repair_at = 0.0
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        self._commands.require({**_PROGRAMS, "ovs-vsctl": "openvswitch-switch"})
        chassis = self._chassis()
        self._namespaces.state.create()
        self._relay.open()
        database = southbound.Southbound(self._conf, chassis, self._learn)
        self._threads = [
            threading.Thread(target=self._follow, args=[database], name="southbound", daemon=True),
            threading.Thread(target=self._converge, name="converge", daemon=True),
        ]
        for thread in self._threads:
            thread.start()
        LOG.info("The %s of chassis %s has started", self.agent_type, chassis)

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()
        for thread in self._threads:
            thread.join(3)
        self._relay.close()

    def resync(self) -> None:
        """Check the whole host now."""
        self._repair_at = 0.0
        self._woken.set()

    def _chassis(self) -> str:
        try:
            return self._switch.settings()["system-id"]
        except CommandFailed as error:
            raise ConfigError(
                f"[ovs] ovsdb_connection: cannot reach this host's Open vSwitch: {error}"
            ) from None
        except KeyError:
            raise ConfigError(
                "this host is not an OVN chassis; set external_ids:system-id in Open vSwitch"
            ) from None

    def _follow(self, database: southbound.Southbound) -> None:
        task = "follow the southbound database"
        while not self._stopping.is_set():
            with self._troubles.noting(task):
                database.follow()
            if task in self._troubles.reasons:
                self._stopping.wait(_RETRY_SECONDS)
        database.close()

    def _learn(self, networks: Networks) -> None:
        self._networks = networks
        self._woken.set()

    def _converge(self) -> None:
        while not self._stopping.is_set():
            self._woken.clear()
            if repair := time.monotonic() >= self._repair_at:
                self._repair_at = time.monotonic() + self._conf.agent.repair_interval
            is_done = False
            with self._troubles.noting("configure the host"):
                self._relay.repair()
                networks = self._networks
                is_done = not networks or self._namespaces.converge(networks.ports, repair)
            self._woken.wait(self._repair_at - time.monotonic() if is_done else _RETRY_SECONDS)

    def _find(self, question: Question) -> Guest | None:
        if not (networks := self._networks):
            raise ServiceUnavailable("the southbound database has not answered yet")
        return networks.guests.get((question.place.get("network_id", ""), question.address))
