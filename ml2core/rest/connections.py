"""Clients' connections: a thread for each, and a limit on how long a client may keep it waiting."""

import contextlib
import errno
import logging
import math
import queue
import select
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

LOG = logging.getLogger(__name__)

MAX_CONNECTIONS = 1000
#: For a whole request with its TLS handshake, and for each piece of an answer.
CLIENT_SECONDS = 25
_PIECE_BYTES = 256 * 1024
_IDLE_SECONDS = 600
# What a client gets from a worker that is stopping, and before a connection is closed.
_PARTING_SECONDS = 2
_TICK_SECONDS = 0.2
# A client that has been silent for less may only be new, or waiting for its thread.
_SLOW_SECONDS = 2
# Starting a thread costs a tenth of a show, so a few wait for the next connection.
_SPARE_THREADS = 16


class Connection:
    """Stands in for a client's socket, and notes since when it has been waiting for the client."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self._request_began: float | None = time.monotonic()
        self._unsent = b""
        self._is_cut = self._is_sending = False
        #: Since when, and for how many seconds at most. None while the server is at work.
        self.wait: tuple[float, float] | None = (self._request_began, CLIENT_SECONDS)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.link, name)

    def end_request(self, *, next_has_begun: bool) -> None:
        self._flush()
        self._request_began = time.monotonic() if next_has_begun else None

    def recv(self, size: int) -> bytes:
        self._flush()
        try:
            data = self._receive(size)
        except OSError:
            if not self._is_cut:
                raise
        finally:
            self.wait = None
        self._request_began = self._request_began or time.monotonic()
        if self._is_cut or time.monotonic() - self._request_began > CLIENT_SECONDS:
            self._is_cut = True
            # gunicorn logs no traceback for this number.
            raise TimeoutError(errno.ECONNRESET, f"a request must arrive in {CLIENT_SECONDS} s")
        return data

    def _receive(self, size: int) -> bytes:
        if self._request_began is None:
            self.wait = time.monotonic(), _IDLE_SECONDS
            if not isinstance(self.link, ssl.SSLSocket) or self.link.pending():
                return self.link.recv(size)
            # Below TLS, so that the first byte of a record starts the clock too.
            socket.socket.recv(self.link, 1, socket.MSG_PEEK)
            self._request_began = time.monotonic()
        self.wait = self._request_began, CLIENT_SECONDS
        return self.link.recv(size)

    def sendall(self, data: bytes) -> None:
        """A short answer leaves in one packet with its header."""
        self._unsent += data
        if len(self._unsent) >= _PIECE_BYTES:
            self._flush()

    send = sendall

    def _flush(self) -> None:
        data, self._unsent, self._is_sending = self._unsent, b"", True
        try:
            for start in range(0, len(data), _PIECE_BYTES):
                self.wait = time.monotonic(), CLIENT_SECONDS
                self.link.sendall(data[start : start + _PIECE_BYTES])
        finally:
            self.wait, self._is_sending = None, False

    def cut(self) -> None:
        """From another thread: end the wait. A client that was slow to send can still be told."""
        self._is_cut, self.wait = True, None
        with contextlib.suppress(OSError):
            if self._is_sending:
                # Or the kernel would keep the unread answer, and the connection with it.
                self.link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            how = socket.SHUT_RDWR if self._is_sending else socket.SHUT_RD
            socket.socket.shutdown(self.link, how)

    def close(self) -> None:
        """Read what the client still sends, since a reset could overtake the last answer."""
        with contextlib.suppress(OSError):
            self._flush()
            self.link.shutdown(socket.SHUT_WR)
            self.wait = time.monotonic(), _PARTING_SECONDS
            while not self._is_cut and self.link.recv(_PIECE_BYTES):
                pass


class Connections:
    """One worker's. `talk` answers the requests of a connection, given the client's address."""

    def __init__(self, talk: Callable[[Connection, Any], None], tls: ssl.SSLContext | None) -> None:
        self._talk, self._tls = talk, tls
        self._open: set[Connection] = set()
        # It also keeps a cut from meeting a closed socket, whose number may be another's by now.
        self._lock = threading.Lock()
        self._spare_threads = 0
        self._handed_over: queue.SimpleQueue[tuple[Connection, Any]] = queue.SimpleQueue()

    def accept(self, listeners: Sequence[socket.socket], going_on: Callable[[], bool]) -> None:
        for listener in listeners:
            listener.setblocking(False)
        checked_at = 0.0
        while going_on():
            for listener in select.select(listeners, [], [], _TICK_SECONDS)[0]:
                if len(self._open) < MAX_CONNECTIONS or self._make_room():
                    self._accept(listener)
            if time.monotonic() - checked_at > _TICK_SECONDS:
                checked_at = time.monotonic()
                self._cut_overdue()

    def finish(self, seconds: float) -> None:
        """Wait for the requests under way."""
        deadline = time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:
            self._cut_overdue(_PARTING_SECONDS)
            time.sleep(0.02)
        if self._open:
            LOG.warning("stopping with %d request(s) unanswered", len(self._open))

    def _accept(self, listener: socket.socket) -> None:
        try:
            link, address = listener.accept()
            if self._tls:
                link = self._tls.wrap_socket(link, server_side=True, do_handshake_on_connect=False)
        except OSError as error:
            # Otherwise another worker was quicker, or the client has gone.
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._make_room()
            return
        connection = Connection(link)
        with self._lock:
            self._open.add(connection)
            if self._spare_threads:
                self._spare_threads -= 1
                self._handed_over.put((connection, address))
                return
        try:
            threading.Thread(target=self._run, args=(connection, address), daemon=True).start()
        except RuntimeError as error:
            LOG.warning("a client was turned away: %s", error)
            self._forget(connection)
            self._make_room()

    def _run(self, connection: Connection, address: Any) -> None:
        while True:
            try:
                self._talk(connection, address)
            finally:
                self._forget(connection)
            with self._lock:
                if self._spare_threads == _SPARE_THREADS:
                    return
                self._spare_threads += 1
            connection, address = self._handed_over.get()

    def _forget(self, connection: Connection) -> None:
        with self._lock:
            self._open.remove(connection)
        connection.link.close()

    def _make_room(self) -> bool:
        """Cut the connection that has been waiting longest. If none is slow, pause."""
        long_ago = time.monotonic() - _SLOW_SECONDS
        with self._lock:
            if waits := {c: wait for c in self._open if (wait := c.wait) and wait[0] < long_ago}:
                min(waits, key=waits.__getitem__).cut()
                return True
        time.sleep(0.01)
        return False

    def _cut_overdue(self, at_most: float = math.inf) -> None:
        now = time.monotonic()
        with self._lock:
            for connection in self._open:
                if (wait := connection.wait) and now - wait[0] > min(wait[1], at_most):
                    connection.cut()
