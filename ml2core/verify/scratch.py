"""A server to try things on."""

import contextlib
import tempfile
from collections.abc import Iterator

from oslo_config import cfg

from ml2core.server import Server, load_drivers


@contextlib.contextmanager
def scratch_server(conf: cfg.ConfigOpts) -> Iterator[Server]:
    """One with this configuration, on a temporary database. No driver is initialized."""
    with tempfile.TemporaryDirectory(prefix="ml2-") as folder:
        own = {"connection": f"sqlite:///{folder}/scratch.db", "connection_parameters": ""}
        before = {name: conf.database[name] for name in own}
        try:
            for name, value in own.items():
                conf.set_override(name, value, "database")
            server = Server(conf, load_drivers(conf))
        finally:
            for name, value in before.items():
                conf.clear_override(name, "database")
                if conf.database[name] != value:
                    conf.set_override(name, value, "database")
        with contextlib.closing(server.database):
            server.schema.upgrade()
            yield server
