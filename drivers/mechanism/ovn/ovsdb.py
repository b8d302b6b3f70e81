"""Transactions on an OVSDB database (RFC 7047).

An IDL would keep a copy of the whole database in every worker, and parse each change there. A
session reads only the rows that it is about to write, and leaves nothing behind. The `ovs`
package's own connection parses JSON in Python, has no timeouts, and has one TLS key for a process.
"""

import contextlib
import itertools
import json
import os
import socket
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from ml2core.api import ServiceUnavailable

from .options import TLS_FILES, tls_context

#: Columns by name, and `_uuid`. A map is a dict, and any other value a list, even a single one.
Record = dict[str, Any]
Operation = dict[str, Any]

#: Sessions queue for the first of these, or for the second while a hung one has the first.
_QUEUE, _SPARE_QUEUE = "ml2core", "ml2core_spare"
#: The right to write. It is only ever stolen, since the server gives back a lock that was asked
#: for, and a session that woke up with it would write what it had read long ago.
_PEN = "ml2core_writer"
_CONNECT_SECONDS = 5
#: By default a server drops a TCP client that has been silent for 10 seconds.
_ECHO_SECONDS = 0.5
#: Errors that are no fault of the rows.
_OUTAGES = (
    *("not owner", "not leader", "cluster error", "not allowed", "permission error"),
    *("I/O error", "resources exhausted", "timed out"),
)


class Refused(Exception):
    """The server has rolled a transaction back, because of what was in it."""


def select(table: str, columns: Iterable[str], *where: Sequence[Any]) -> Operation:
    return {"op": "select", "table": table, "where": where, "columns": ["_uuid", *columns]}


def by_uuid(row_id: str) -> list[Any]:
    return ["_uuid", "==", ["uuid", row_id]]


def tagged(key: str, value: str) -> list[Any]:
    return ["external_ids", "includes", ["map", [[key, value]]]]


def references(row_ids: Iterable[str]) -> list[Any]:
    return ["set", [["uuid", each] for each in row_ids]]


def encoded(value: Any) -> Any:
    if isinstance(value, dict):
        return ["map", [pair for pair in value.items() if pair[1] is not None]]
    return ["set", value] if isinstance(value, list) else value


def _decoded(value: Any) -> Any:
    if not isinstance(value, list):
        return [value]
    form, content = value
    if form == "map":
        return dict(content)
    return [content] if form == "uuid" else [a[1] if isinstance(a, list) else a for a in content]


class Session:
    """One connection, for one thread."""

    def __init__(self, connection: socket.socket, database: str) -> None:
        self._socket, self._database = connection, database
        self._ids = itertools.count()
        self._calling = threading.Lock()
        self._unread = bytearray()
        self._messages: list[dict[str, Any]] = []

    def read(self, selects: Sequence[Operation]) -> list[list[Record]]:
        """The rows of each select, all as they were at one moment."""
        return [
            [
                {name: _decoded(value) for name, value in row.items()} | {"_uuid": row["_uuid"][1]}
                for row in result["rows"]
            ]
            for result in self._transact(self._database, selects)
        ]

    def write(self, operations: Sequence[Operation]) -> None:
        """All or nothing, and only while this session has the lock."""
        if operations:
            self._transact(self._database, [{"op": "assert", "lock": _PEN}, *operations])

    def schema(self) -> Any:
        return self._call("get_schema", self._database)

    def is_leader(self) -> bool:
        query = select("Database", ["leader", "connected", "model"], ["name", "==", self._database])
        rows = self._transact("_Server", [query])[0]["rows"]
        return any(r["connected"] and (r["leader"] or r["model"] != "clustered") for r in rows)

    def lock(self, is_jammed: bool) -> bool:
        """Take turns with every other session of ours. One that hangs loses its turn.

        It returns whether one hangs. Pass that on, and the next session does not wait for it.
        """
        if self._call("lock", _QUEUE)["locked"]:
            is_jammed = False
        elif is_jammed or not self._await_lock():
            is_jammed = True
            self._call("unlock", _QUEUE)
            if not self._call("lock", _SPARE_QUEUE)["locked"]:
                self._await_lock()
        self._call("steal", _PEN)
        return is_jammed

    def _await_lock(self) -> bool:
        with contextlib.suppress(TimeoutError):
            deadline = time.monotonic() + (self._socket.gettimeout() or 0)
            # The server's probes end each wait, so the socket's own timeout may never come.
            while time.monotonic() < deadline:
                if self._receive().get("method") == "locked":
                    return True
        return False

    @contextlib.contextmanager
    def kept_alive(self) -> Iterator[None]:
        """For work that leaves the connection unattended for long."""
        is_over = threading.Event()

        def echo() -> None:
            with contextlib.suppress(OSError):
                while not is_over.wait(_ECHO_SECONDS):
                    self._call("echo")

        (thread := threading.Thread(target=echo, name="ovsdb-echo", daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _transact(self, database: str, operations: Sequence[Operation]) -> Any:
        results = self._call("transact", database, *operations) if operations else []
        for result in results:
            if result and "error" in result:
                failure = ConnectionError if result["error"] in _OUTAGES else Refused
                raise failure(f"{result['error']}: {result.get('details', '')}"[:500])
        return results

    def _call(self, method: str, *params: Any) -> Any:
        with self._calling:
            call_id = next(self._ids)
            self._send({"id": call_id, "method": method, "params": params})
            while (reply := self._receive()).get("id") != call_id:
                pass
        if reply.get("error"):
            raise ConnectionError(f"{method} failed: {reply['error']}")
        return reply["result"]

    def _send(self, message: dict[str, Any]) -> None:
        self._socket.sendall(msgspec.json.encode(message))

    def _receive(self) -> dict[str, Any]:
        while not self._messages:
            if not (data := self._socket.recv(1 << 20)):
                raise ConnectionError("the server has closed the connection")
            self._unread += data
            if data.endswith(b"}"):
                self._split()
        message = self._messages.pop(0)
        if message.get("method") == "echo":
            self._send({"id": message["id"], "result": message["params"], "error": None})
        return message

    def _split(self) -> None:
        """Nothing stands between two messages, so only parsing tells where one ends."""
        text, start = self._unread.decode(), 0
        with contextlib.suppress(json.JSONDecodeError):
            while start < len(text):
                message, start = json.JSONDecoder().raw_decode(text, start)
                self._messages.append(message)
        self._unread = bytearray(text[start:].encode())


class Database:
    """The northbound or the southbound one. Any thread may use it."""

    def __init__(self, options: Any, side: str) -> None:
        self.name = {"nb": "OVN_Northbound", "sb": "OVN_Southbound"}[side]
        self.remotes: list[str] = list(options[f"ovn_{side}_connection"])
        self.tls_files: list[str] = [options[f"ovn_{side}_{each}"] for each in TLS_FILES]
        self._timeout: int = options.ovsdb_connection_timeout
        self._leader = ""
        self._is_jammed = False

    @contextlib.contextmanager
    def session(self, *, locked: bool = True) -> Iterator[Session]:
        """With a cluster's leader, since each server has locks of its own."""
        connection, session = self._find_leader()
        try:
            connection.settimeout(self._timeout)
            if locked:
                self._is_jammed = session.lock(self._is_jammed)
            yield session
        except OSError as error:
            raise ServiceUnavailable(f"{self.name} at {self._leader} failed: {error}") from None
        finally:
            connection.close()

    def addresses(self) -> list[str]:
        """The remotes for the `ovs` package, which looks up no host names by itself."""
        found = [each for each in self.remotes if each.startswith("unix:")]
        for remote in set(self.remotes) - set(found):
            scheme, _, address = remote.partition(":")
            host, _, port = address.rpartition(":")
            with contextlib.suppress(OSError):
                places = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
                found += (f"{scheme}:[{place[4][0]}]:{port}" for place in places)
        return sorted(found)

    def _find_leader(self) -> tuple[socket.socket, Session]:
        problems = []
        for remote in sorted(self.remotes, key=lambda each: each != self._leader):
            with contextlib.ExitStack() as on_failure:
                try:
                    connection = on_failure.enter_context(self._connect(remote))
                    session = Session(connection, self.name)
                    if session.is_leader():
                        self._leader = remote
                        on_failure.pop_all()
                        return connection, session
                    problems.append(f"{remote} does not have it, or is not its cluster's leader")
                except OSError as error:
                    problems.append(f"{remote}: {error}")
        raise ServiceUnavailable(f"{self.name} cannot be reached: {'; '.join(problems)}")

    def _connect(self, remote: str) -> socket.socket:
        scheme, _, address = remote.partition(":")
        seconds = min(self._timeout, _CONNECT_SECONDS)
        if scheme == "unix":
            return _connect_to_path(address, seconds)
        host, _, port = address.rpartition(":")
        connection = socket.create_connection((host.strip("[]"), int(port)), seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if scheme == "tcp":
            return connection
        with connection:
            return tls_context(*self.tls_files).wrap_socket(connection)


def _connect_to_path(path: str, seconds: float) -> socket.socket:
    """Through its folder's descriptor, since a socket's address holds only 108 bytes."""
    with contextlib.ExitStack() as stack:
        folder = os.open(os.path.dirname(path) or ".", os.O_PATH)
        stack.callback(os.close, folder)
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(seconds)
        connection.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
        return connection.dup()


def select_each(
    table: str, columns: Collection[str], column: str, values: Collection[str]
) -> list[Operation]:
    """Selects that find the rows with these values, and maybe others. Each one scans the table."""
    if len(values) > 200:
        return [select(table, columns)]
    return [select(table, columns, [column, "==", value]) for value in values]
