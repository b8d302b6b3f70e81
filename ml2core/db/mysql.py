"""Connect to MariaDB or MySQL with PyMySQL."""

import socket
import ssl
from collections.abc import Callable
from typing import Any

import pymysql
from oslo_utils.strutils import bool_from_string
from pymysql.constants import CLIENT, CR

from .pipeline import Link


class Connector:
    """Opens each socket itself, since PyMySQL neither shows its own nor limits the handshake."""

    def __init__(self, options: dict[str, Any], silence_seconds: int) -> None:
        """Raises `OSError`, `TypeError` or `ValueError` for options that cannot work."""
        self._silence_seconds = silence_seconds
        self._tls = _tls_options(options)
        # Left to itself PyMySQL takes TLS if it is offered, and verifies nothing; yet it spends
        # 60 ms of each connection on loading the system's certificates.
        self._unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._unverified.check_hostname, self._unverified.verify_mode = False, ssl.CERT_NONE
        # It knows the address, which may come from a my.cnf.
        self._address = self._unconnected(options, offers_tls=False)

    def __call__(self, options: dict[str, Any], attach: Callable[[int], None]) -> Any:
        try:
            with self._dial(options["connect_timeout"]) as link:
                attach(link.fileno())
                connection = self._unconnected(options, offers_tls=_offers_tls(link))
                connection.connect(link.dup())
        except OSError as error:
            raise pymysql.OperationalError(
                CR.CR_CONN_HOST_ERROR, f"Can't connect to {self._address.host!r} ({error})"
            ) from error
        return connection

    def _unconnected(self, options: dict[str, Any], *, offers_tls: bool) -> Any:
        tls = self._tls
        if not tls and not options.keys() & {"read_default_file", "read_default_group"}:
            tls = {"ssl": self._unverified} if offers_tls else {"ssl_disabled": True}
        others = {name: value for name, value in options.items() if name not in _TLS_OPTIONS}
        return Link(**others, **tls, defer_connect=True)

    def _dial(self, seconds: float) -> socket.socket:
        to = self._address
        if to.unix_socket:
            link = socket.socket(socket.AF_UNIX)
            link.settimeout(seconds)
            link.connect(to.unix_socket)
            return link
        source = (to.bind_address, 0) if to.bind_address else None
        link = socket.create_connection((to.host, to.port), seconds, source)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The kernel's probes notice a peer that has vanished.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            silence = self._silence_seconds
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, silence // 2)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, silence * 1000)
        return link


def _offers_tls(link: socket.socket) -> bool:
    """In the server's greeting, the flags start 13 bytes after the end of its version."""
    after_version = link.recv(1024, socket.MSG_PEEK)[5:].partition(b"\0")[2]
    return bool(int.from_bytes(after_version[13:15], "little") & CLIENT.SSL)


_TLS_OPTIONS = ("ssl", "ssl_disabled", "ssl_key_password", "ssl_verify_cert", "ssl_verify_identity")


def _tls_options(options: dict[str, Any]) -> dict[str, Any]:
    """What the URL says of TLS. SQLAlchemy has gathered ssl_ca and similar options under "ssl".

    Given a flag as well, PyMySQL would drop those files, and read the text "false" as true.
    """

    def flag(name: str, default: bool) -> bool:
        return bool(bool_from_string(options.get(name, default), strict=True))

    if flag("ssl_disabled", False):
        return {"ssl_disabled": True}
    files = options.get("ssl", {})
    if isinstance(files, str):
        files = {"check_hostname": False} if flag("ssl", False) else {}
    if "ssl_key_password" in options:
        files = files | {"password": options["ssl_key_password"]}
    has_authority = "ca" in files or "capath" in files
    by_default = has_authority and "ssl_verify_cert" not in options
    verify_name = flag("ssl_verify_identity", files.get("check_hostname", by_default))
    verify = verify_name or flag("ssl_verify_cert", has_authority)
    if verify and not has_authority:
        # Without a file of its own PyMySQL would check no name.
        system = ssl.get_default_verify_paths()
        files = files | {"ca": system.cafile, "capath": system.capath or system.openssl_capath}
    if verify or has_authority:
        files = files | {"check_hostname": verify_name, "verify_mode": verify}
    return {"ssl": files} if files else {}
