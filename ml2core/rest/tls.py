"""HTTPS."""

import ssl
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError


def settings(conf: cfg.ConfigOpts) -> dict[str, Any]:
    """For gunicorn, which would otherwise find a bad file only at the first request."""
    if not conf.use_ssl:
        return {}
    files = conf.ssl
    if not files.cert_file:
        raise ConfigError(f"{config.location(conf, 'DEFAULT', 'use_ssl')} needs [ssl] cert_file.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # An empty password, so that an encrypted key is an error and not a prompt.
        context.load_cert_chain(files.cert_file, files.key_file, password="")
        if files.ca_file:
            context.load_verify_locations(files.ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise ConfigError(
            f"{config.location(conf, 'ssl', 'cert_file')}: cert_file, key_file and ca_file must "
            f"be readable PEM files, with a key that fits and has no password: {error}"
        ) from None
    return {"certfile": files.cert_file, "ssl_context": lambda config, default: context}
