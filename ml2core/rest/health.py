"""What the options of [healthcheck] add to /healthcheck: who may ask, and files that drain."""

import logging
import os
from ipaddress import ip_address, ip_network

import falcon
from oslo_config import cfg

from ml2core.api import ConfigError

LOG = logging.getLogger(__name__)

#: oslo.middleware's backends, each with the option that names its files.
_BACKENDS = {
    "disable_by_file": "disable_by_file_path",
    "disable_by_files_ports": "disable_by_file_paths",
    "enable_by_files": "enable_by_file_paths",
}
_PROXY_HEADERS = (
    "Forwarded",
    "X-Forwarded",
    *(f"X-Forwarded-{each}" for each in ("For", "Host", "Prefix", "Proto")),
)


class HealthOptions:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._options = options = conf.healthcheck
        try:
            self._sources = [ip_network(each) for each in options.allowed_source_ranges]
        except ValueError as error:
            raise ConfigError(
                f"[healthcheck] allowed_source_ranges: {error}. Write prefixes, as 192.0.2.0/24."
            ) from None
        by_port = [each.partition(":") for each in options.disable_by_file_paths]
        self._disabling = [path for port, _, path in by_port if int(port) == conf.bind_port]
        if options.disable_by_file_path:
            self._disabling.append(options.disable_by_file_path)
        for backend in options.backends:
            if backend not in _BACKENDS:
                LOG.warning("[healthcheck] backends: %s is ignored, as ml2core lacks it", backend)
            elif not options[_BACKENDS[backend]]:
                LOG.warning("[healthcheck] backends: %s needs %s", backend, _BACKENDS[backend])

    def may_ask(self, request: falcon.Request) -> bool:
        if self._options.ignore_proxied_requests and any(map(request.get_header, _PROXY_HEADERS)):
            return False
        if not self._sources:
            return True
        try:
            client = ip_address(request.remote_addr)
        except ValueError:
            return False
        # A server that listens on :: sees its IPv4 clients in this form.
        client = getattr(client, "ipv4_mapped", None) or client
        return any(client in each for each in self._sources)

    def why_drained(self) -> str | None:
        """In oslo.middleware's words; None if the server is in service."""
        if any(map(os.path.exists, self._disabling)):
            return "DISABLED BY FILE"
        if not all(map(os.path.exists, self._options.enable_by_file_paths)):
            return "FILE PATH MISSING"
        return None
