"""Ask Nova's metadata API on behalf of one guest."""

import contextlib
import hmac
import http.client
import logging
import ssl
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from oslo_config import cfg

from ml2core.api import ConfigError

LOG = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_PASSED_ON = (200, 400, 403, 404, 409, 500, 501, 502, 503, 504)


@dataclass(frozen=True)
class Guest:
    instance_id: str
    project_id: str
    address: str


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"

    @classmethod
    def error(cls, status: HTTPStatus, reason: str) -> Self:
        return cls(status, f"{reason}\n".encode())


class Nova:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._host, self._port = conf.nova_metadata_host, conf.nova_metadata_port
        self._secret: bytes = conf.metadata_proxy_shared_secret.encode()
        self._tls = _tls_context(conf) if conf.nova_metadata_protocol == "https" else None

    def ask(self, guest: Guest, method: str, target: str, body: bytes) -> Answer:
        """No header of the guest's goes along: some would make Nova look for another server."""
        signature = hmac.digest(self._secret, guest.instance_id.encode(), "sha256")
        headers: dict[str, str | bytes] = {
            "X-Instance-ID": guest.instance_id.encode(),
            "X-Instance-ID-Signature": signature.hex(),
            "X-Tenant-ID": guest.project_id.encode(),
            "X-Forwarded-For": guest.address,
        }
        try:
            with contextlib.closing(self._connection()) as connection:
                connection.request(method, target, body or None, headers)
                reply = connection.getresponse()
                content_type = reply.getheader("Content-Type", "application/octet-stream")
                answer = Answer(reply.status, reply.read(), content_type)
        except (OSError, http.client.HTTPException) as error:
            LOG.warning("Cannot reach Nova at %s port %s: %s", self._host, self._port, error)
            return Answer.error(
                HTTPStatus.SERVICE_UNAVAILABLE, "Nova cannot be reached; try again."
            )
        if answer.status == HTTPStatus.FORBIDDEN:
            LOG.warning("Nova refused a request; does it have our metadata_proxy_shared_secret?")
        if answer.status not in _PASSED_ON:
            return Answer.error(HTTPStatus.INTERNAL_SERVER_ERROR, f"Nova answered {answer.status}.")
        return answer

    def _connection(self) -> http.client.HTTPConnection:
        if self._tls is None:
            return http.client.HTTPConnection(self._host, self._port, timeout=_TIMEOUT_SECONDS)
        return http.client.HTTPSConnection(
            self._host, self._port, timeout=_TIMEOUT_SECONDS, context=self._tls
        )


def _tls_context(conf: cfg.ConfigOpts) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=conf.auth_ca_cert or None)
    except OSError as error:
        raise ConfigError(f"[DEFAULT] auth_ca_cert: cannot load it: {error}") from None
    if conf.nova_metadata_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if conf.nova_client_cert:
        try:
            context.load_cert_chain(conf.nova_client_cert, conf.nova_client_priv_key or None, "")
        except OSError as error:
            raise ConfigError(
                f"[DEFAULT] nova_client_cert: cannot load it with nova_client_priv_key: {error}"
            ) from None
    return context
