"""ml2 serve"""

import argparse
import contextlib
import gc

from .command import Subparsers, add_command, load_config


def add_commands(commands: Subparsers) -> None:
    add_command(commands, "serve", serve)


def serve(args: argparse.Namespace) -> None:
    """Run the API server."""
    # Nearly all that a start allocates stays. The daemon turns the collector on again.
    gc.disable()
    from ml2core.rest import metrics_folder

    metrics_folder.create()
    from ml2core import config
    from ml2core.rest import daemon
    from ml2core.server import Server, load_drivers

    conf = load_config(args, daemon=True)
    # Each worker inherits its own copy, so the master must leave no connection open.
    server = Server(conf, load_drivers(conf))
    server.app.secure()
    config.log_warnings(conf)

    def prepare_schema() -> None:
        with contextlib.closing(server.database):
            server.schema.prepare()

    with contextlib.closing(server.database):
        is_current = server.schema.is_plainly_current()
        server.database.log_warnings()
    if not is_current:
        daemon.run_aside(prepare_schema)

    def start(first: bool) -> Server:
        server.initialize()
        server.start(first=first)
        return server

    daemon.serve(conf, start)
