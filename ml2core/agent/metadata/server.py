"""The HTTP server on the UNIX socket. Only proxies reach it, with one request a connection."""

import contextlib
import logging
import os
import re
import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from ml2core.api import parsers

from .meeting import ADDRESS_HEADER, NETWORK_HEADER, ROUTER_HEADER
from .nova import Answer

LOG = logging.getLogger(__name__)

_LARGEST_BODY = 65536


@dataclass(frozen=True)
class Question:
    address: str
    #: Where the address was seen: either `network_id` or `router_id`.
    place: dict[str, str]
    method: str
    #: The path and the query.
    target: str
    body: bytes


class Server(socketserver.ThreadingUnixStreamServer):
    """It serves from its making until `close`. A thread a request: each proxy limits its own."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, path: Path, owner: int, answer: Callable[[Question], Answer]) -> None:
        super().__init__(str(path), _Handler, bind_and_activate=False)
        self.answer, self._path = answer, path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_socket():
                path.unlink()
            self.server_bind()
            path.chmod(0o600)
            os.chown(path, owner, -1)
            self.server_activate()
        except OSError:
            self.server_close()
            raise
        self._made = self._found()
        threading.Thread(target=self.serve_forever, name="metadata", daemon=True).start()

    def is_intact(self) -> bool:
        """Whether its socket is still as it was made."""
        return self._found() == self._made

    def close(self) -> None:
        """The file stays, so that the proxies do too."""
        self.shutdown()
        self.server_close()

    def _found(self) -> tuple[int, int, int] | None:
        with contextlib.suppress(OSError):
            found = self._path.stat()
            return found.st_ino, found.st_uid, found.st_mode
        return None


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        # The guest may give up at any moment.
        with contextlib.suppress(ConnectionError):
            answer = self._answer()
            self.send_response_only(answer.status)
            self.send_header("Content-Type", answer.content_type)
            if self.command != "HEAD":
                self.send_header("Content-Length", str(len(answer.body)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(answer.body)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        LOG.debug("%r", format % args)

    def _answer(self) -> Answer:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,18}", length):
            return Answer.error(HTTPStatus.LENGTH_REQUIRED, "Send a Content-Length.")
        if int(length) > _LARGEST_BODY:
            reason = f"A body may have up to {_LARGEST_BODY} bytes."
            return Answer.error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
        body = self.rfile.read(int(length))
        if len(body) < int(length) or not re.fullmatch("/[!-~]*", self.path):
            return Answer.error(HTTPStatus.BAD_REQUEST, "Send a path in ASCII, and the whole body.")
        try:
            address, place = self._origin()
        except ValueError as error:
            LOG.warning("A proxy did not say where a request comes from: %s", error)
            return Answer.error(HTTPStatus.NOT_FOUND, "The sender is unknown.")
        answer = self.server.answer(Question(address, place, self.command, self.path, body))
        LOG.debug("%s %s from %s at %s: %d", self.command, self.path, address, place, answer.status)
        return answer

    def _origin(self) -> tuple[str, dict[str, str]]:
        places = [
            {key: parsers.identifier(value)}
            for key, header in (("network_id", NETWORK_HEADER), ("router_id", ROUTER_HEADER))
            for value in self.headers.get_all(header, ())
        ]
        if len(places) != 1:
            raise ValueError(f"it needs one {NETWORK_HEADER} or one {ROUTER_HEADER}")
        # Neutron's proxies add their line after the guest's.
        return parsers.ip_address(self.headers.get_all(ADDRESS_HEADER, [""])[-1]), places[0]
