"""Notice a database server that is frozen: its kernel takes all that we send, and nothing answers.

A limit on each statement would also end a migration, or a wait for a lock. So while a connection
is long in use, a thread tries a new one. If that gets no answer either, it cuts them all.
"""

import contextlib
import logging
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

LOG = logging.getLogger(__name__)

_SUSPECT_SECONDS = 2
_ANSWER_SECONDS = 8

#: Opens a connection with these options, and tells its socket's number as soon as it has one.
Connect = Callable[[dict[str, Any], Callable[[int], None]], Any]


class _Link:
    """Our own handle on a connection's socket, which the driver cannot close under us."""

    def __init__(self) -> None:
        self.socket: socket.socket | None = None
        self.used_since: float | None = time.monotonic()

    def attach(self, number: int) -> None:
        self.socket = socket.socket(fileno=os.dup(number))


class Watch:
    def __init__(self, engine: sa.Engine, connect: Connect) -> None:
        self._engine, self._connect = engine, connect
        self._lock = threading.Lock()
        self._links: weakref.WeakSet[_Link] = weakref.WeakSet()
        self._running: tuple[threading.Thread, threading.Event] | None = None
        self._answers = threading.Event()
        self._answers.set()
        sa.event.listen(engine, "do_connect", self._open)
        sa.event.listen(engine, "checkout", lambda _, entry, __: _note(entry, time.monotonic()))
        sa.event.listen(engine, "checkin", lambda _, entry: _note(entry, None))
        sa.event.listen(engine, "close", lambda _, entry: self._forget(entry))

    def stop(self) -> None:
        """The next connection starts it again, in whichever process that is."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            thread, stopping = running
            stopping.set()
            thread.join(1)

    def _open(self, dialect: Any, entry: Any, arguments: object, options: dict[str, Any]) -> Any:
        with self._lock:
            if self._running is None:
                stopping = threading.Event()
                thread = threading.Thread(target=self._run, args=(options, stopping), daemon=True)
                self._running = thread, stopping
                thread.start()
        # If the database has just woken up, the thread is about to notice.
        if not self._answers.wait(0.25):
            raise dialect.loaded_dbapi.OperationalError(
                0, "its server is frozen: it gives no answer"
            )
        with self._lock:
            link = entry.info["link"] = _Link()
            self._links.add(link)
        try:
            return self._connect(options, link.attach)
        except BaseException:
            self._forget(entry)
            raise

    def _forget(self, entry: Any) -> None:
        with self._lock:
            if link := entry.info.pop("link", None):
                self._links.discard(link)
                if link.socket:
                    link.socket.close()

    def _run(self, options: dict[str, Any], stopping: threading.Event) -> None:
        while not stopping.wait(1 if self._answers.is_set() else 0):
            if self._answers.is_set() and not self._is_suspect():
                continue
            if self._gets_answer(options):
                self._answers.set()
            elif self._answers.is_set():
                LOG.error(
                    "the database has not answered for %d s; treating it as unavailable",
                    _ANSWER_SECONDS,
                )
                self._answers.clear()
                self._cut_all()

    def _is_suspect(self) -> bool:
        long_ago = time.monotonic() - _SUSPECT_SECONDS
        with self._lock:
            return any((link.used_since or long_ago) < long_ago for link in self._links)

    def _gets_answer(self, options: dict[str, Any]) -> bool:
        """A refusal, such as "too many connections", is an answer."""
        limits = ["connect_timeout"]
        if self._engine.dialect.name == "mysql":
            limits += ["read_timeout", "write_timeout"]
        started = time.monotonic()
        try:
            self._connect(options | dict.fromkeys(limits, _ANSWER_SECONDS), lambda _: None).close()
        except Exception:
            return time.monotonic() - started < _ANSWER_SECONDS - 0.5
        return True

    def _cut_all(self) -> None:
        with self._lock:
            for link in self._links:
                if link.socket:
                    with contextlib.suppress(OSError):
                        link.socket.shutdown(socket.SHUT_RDWR)


def _note(entry: Any, used_since: float | None) -> None:
    if link := entry.info.get("link"):
        link.used_since = used_since
