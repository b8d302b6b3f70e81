"""Take the proxies' requests at the socket, and ask Nova in each guest's name."""

import logging
import stat
from collections.abc import Callable
from http import HTTPStatus

from oslo_config import cfg

from ml2core.api import ApiError, ConfigError

from . import meeting
from .nova import Answer, Guest, Nova
from .server import Question, Server

LOG = logging.getLogger(__name__)


class Relay:
    def __init__(self, conf: cfg.ConfigOpts, find: Callable[[Question], Guest | None]) -> None:
        """`find` tells who is asking, and raises `ApiError` if it cannot know now."""
        self._conf, self._find = conf, find
        self._nova = Nova(conf)
        self._path = meeting.socket_path(conf)
        self._owner = meeting.proxy_user(conf).pw_uid
        self._server: Server | None = None

    def open(self) -> None:
        self.repair()
        folder = self._path.parent.stat()
        if folder.st_uid != self._owner and not folder.st_mode & stat.S_IXOTH:
            LOG.warning("The proxies may be unable to enter %s; run chmod o+x", self._path.parent)
        if not self._conf.metadata_proxy_shared_secret:
            LOG.warning("metadata_proxy_shared_secret is empty, so anybody can sign a request")

    def repair(self) -> None:
        """Create the socket again if it was removed or changed."""
        if self._server and self._server.is_intact():
            return
        self.close()
        try:
            self._server = Server(self._path, self._owner, self._answer)
        except OSError as error:
            raise ConfigError(
                f"[DEFAULT] metadata_proxy_socket: cannot listen at {self._path}: {error}"
            ) from None

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def _answer(self, question: Question) -> Answer:
        try:
            guest = self._find(question)
        except ApiError as error:
            LOG.warning("Cannot find out whose address %s is: %s", question.address, error)
            reason = "The network service cannot be reached; try again."
            return Answer.error(HTTPStatus.SERVICE_UNAVAILABLE, reason)
        # A project's members choose a port's device_id, which is about to be a header.
        if not guest or not f"{guest.instance_id}{guest.project_id}".isprintable():
            return Answer.error(HTTPStatus.NOT_FOUND, f"No VM has {question.address} here.")
        return self._nova.ask(guest, question.method, question.target, question.body)
