"""Check that all that is derived from the documents agrees with them."""

from collections.abc import Iterator

from ml2core.server import Server

from . import documents, pools
from .documents import Fault
from .scratch import scratch_server

__all__ = ["Fault", "faults"]


def faults(server: Server) -> Iterator[Fault]:
    """It reads one snapshot and writes nothing, so servers may go on running."""
    with scratch_server(server.conf) as scratch, server.database.snapshot() as tx:
        yield from documents.faults(tx.connection, server.engine.kinds)
        yield from pools.faults(tx.connection, scratch)
