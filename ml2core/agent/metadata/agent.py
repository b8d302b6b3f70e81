"""The metadata agent of a host with L3 or DHCP agents. It asks the server who each guest is."""

from typing import Any

from oslo_config import cfg

from ml2core.api import Bus, constants
from ml2core.api.commands import Commands
from ml2core.rpc import topics

from ..base import Agent, Work
from .nova import Guest
from .relay import Relay
from .server import Question


class MetadataAgent(Agent):
    agent_type = constants.AGENT_TYPE_METADATA
    binary = "ml2-metadata-agent"

    def __init__(self, conf: cfg.ConfigOpts, bus: Bus, commands: Commands | None = None) -> None:
        super().__init__(conf, bus, commands)
        self._relay = Relay(conf, self._find)

    def initialize(self) -> None:
        self._relay.open()

    def configurations(self) -> dict[str, Any]:
        names = ("metadata_proxy_socket", "nova_metadata_host", "nova_metadata_port")
        return {name: self.conf[name] for name in names}

    def learn(self, work: Work) -> None:
        """It remembers no port: an address may go to another project's guest at any moment."""

    def apply(self, repair: bool) -> None:
        self._relay.repair()

    def stop(self) -> None:
        super().stop()
        self._relay.close()

    def _find(self, question: Question) -> Guest | None:
        origin = {"address": question.address, **question.place}
        found = self.bus.call(None, topics.PLUGIN, "find_guest", origin)
        return Guest(found["instance_id"], found["project_id"], question.address) if found else None
