"""PyMySQL, with three things for which it has no option."""

import re
import socket
import ssl
from collections.abc import Sequence
from typing import Any

import pymysql

_INSERT = re.compile(r"(INSERT INTO \w+ \([\w, ]+\) VALUES )(\(.*\))")


class _Cursor(pymysql.cursors.Cursor):  # type: ignore[misc]
    def executemany(self, query: str, args: Sequence[Any]) -> Any:
        """Rows that hold an expression, such as the time, also travel in one statement."""
        if args and "ON DUPLICATE" not in query.upper() and (parts := _INSERT.fullmatch(query)):
            return self._do_execute_many(*parts.groups(), "", args, self.max_stmt_length, "utf8")
        return super().executemany(query, args)


class Connection(pymysql.Connection):  # type: ignore[misc]
    def __init__(self, *, silence_seconds: int, **options: Any) -> None:
        super().__init__(**options, cursorclass=_Cursor)
        # The kernel's probes notice a vanished peer; a limit on reading would end a migration too.
        link = self._sock
        if link.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, silence_seconds // 2)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, silence_seconds * 1000)

    def _create_ssl_ctx(self, options: Any) -> Any:
        if options:
            return super()._create_ssl_ctx(options)
        # With no TLS options PyMySQL verifies nothing, yet spends 60 ms of each connection on
        # loading the system's certificates.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
