"""Find the guest behind each request, and ask Nova in its name."""

import logging
import stat
from http import HTTPStatus
from typing import Any

from oslo_config import cfg

from ml2core.api import ApiError, Bus, ConfigError, constants
from ml2core.api.commands import Commands
from ml2core.rpc import topics

from ..base import Agent, Work
from . import meeting
from .nova import Answer, Guest, Nova
from .server import Question, Server

LOG = logging.getLogger(__name__)


class MetadataAgent(Agent):
    agent_type = constants.AGENT_TYPE_METADATA
    binary = "ml2-metadata-agent"

    def __init__(self, conf: cfg.ConfigOpts, bus: Bus, commands: Commands | None = None) -> None:
        super().__init__(conf, bus, commands)
        self._nova = Nova(conf)
        self._path = meeting.socket_path(conf)
        self._owner = meeting.proxy_user(conf).pw_uid
        self._server: Server | None = None

    def initialize(self) -> None:
        self._listen()
        folder = self._path.parent.stat()
        if folder.st_uid != self._owner and not folder.st_mode & stat.S_IXOTH:
            LOG.warning("The proxies may be unable to enter %s; run chmod o+x", self._path.parent)
        if not self.conf.metadata_proxy_shared_secret:
            LOG.warning("metadata_proxy_shared_secret is empty, so anybody can sign a request")

    def configurations(self) -> dict[str, Any]:
        names = ("metadata_proxy_socket", "nova_metadata_host", "nova_metadata_port")
        return {name: self.conf[name] for name in names}

    def learn(self, work: Work) -> None:
        """It remembers no port: an address may go to another project's guest at any moment."""

    def apply(self, repair: bool) -> None:
        if not (self._server and self._server.is_intact()):
            self._listen()

    def stop(self) -> None:
        super().stop()
        self._close()

    def _listen(self) -> None:
        self._close()
        try:
            self._server = Server(self._path, self._owner, self._answer)
        except OSError as error:
            raise ConfigError(
                f"[DEFAULT] metadata_proxy_socket: cannot listen at {self._path}: {error}"
            ) from None

    def _close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _answer(self, question: Question) -> Answer:
        origin = {"address": question.address, **question.place}
        try:
            found = self.bus.call(None, topics.PLUGIN, "find_guest", origin)
        except ApiError as error:
            LOG.warning("Cannot ask the server whose address %s is: %s", question.address, error)
            reason = "The network service cannot be reached; try again."
            return Answer.error(HTTPStatus.SERVICE_UNAVAILABLE, reason)
        # A project's members choose a port's device_id, which is about to be a header.
        if not found or not f"{found['instance_id']}{found['project_id']}".isprintable():
            return Answer.error(HTTPStatus.NOT_FOUND, f"No server has {question.address} here.")
        guest = Guest(found["instance_id"], found["project_id"], question.address)
        return self._nova.ask(guest, question.method, question.target, question.body)
