"""gunicorn's worker with our connections. Only this file knows how gunicorn's workers are built.

gunicorn takes a `worker_class`, but does not document its methods; and none of its threaded
workers limits the time that a client takes. tests/cli/test_clients.py fails if they change.
"""

import contextlib
import logging
import os
import threading
from typing import Any

from gunicorn.http.errors import ParseException
from gunicorn.workers.base_async import AsyncWorker

from .connections import Connection, Connections

LOG = logging.getLogger(__name__)

#: A worker that exits with this ends the server, and is not replaced.
BOOT_ERROR = 3
#: After SIGTERM a worker is gone in this time, whatever hangs. Requests get the first part of it.
EXIT_SECONDS = 28
_REQUEST_SECONDS = 15


class _Body:
    """Reports a malformed chunk as any other body that cannot be read."""

    def __init__(self, body: Any) -> None:
        self._body = body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def read(self, size: int | None = None) -> Any:
        try:
            return self._body.read(size)
        except ParseException as error:
            raise OSError(str(error)) from None


class Worker(AsyncWorker):  # type: ignore[misc]
    def run(self) -> None:
        tls = self.cfg.ssl_context(self.cfg, None) if self.cfg.is_ssl else None
        # gunicorn reads dozens of settings for each request, and finds them sooner as attributes.
        self.cfg.__dict__.update({name: each.get() for name, each in self.cfg.settings.items()})
        connections = Connections(lambda client, peer: self.handle(client, client, peer), tls)
        try:
            connections.accept(self.sockets, lambda: self.alive)
        finally:
            last_resort = threading.Timer(EXIT_SECONDS, _give_up)
            last_resort.daemon = True
            last_resort.start()
        for listener in self.sockets:
            listener.close()
        connections.finish(_REQUEST_SECONDS)

    def timeout_ctx(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def handle_request(self, name: Any, request: Any, client: Connection, peer: Any) -> None:
        body, request.body = request.body, _Body(request.body)
        super().handle_request(name, request, client, peer)
        # A body that nobody has read is part of this request, and under its time limit.
        with contextlib.suppress(ParseException):
            while not body.failed and body.read(65536):
                pass
        client.end_request(next_has_begun=bool(request.unreader.buf.getvalue()))


def _give_up() -> None:
    LOG.warning("exiting, though a driver, the database or the broker still hangs")
    os._exit(0)
