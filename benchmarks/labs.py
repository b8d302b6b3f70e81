"""A lab that lasts for one benchmark."""

import contextlib
import socket
import tempfile
from pathlib import Path

from ml2core.lab import lifecycle
from ml2core.lab.layout import Lab


def one_host_lab(datapath):
    """Its host is h1."""
    return lab_of(h1=datapath)


@contextlib.contextmanager
def lab_of(network_hosts=(), **datapaths):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab.plan(Path(folder).resolve(), port, datapaths, network_hosts)
        try:
            lifecycle.up(lab, lambda _: None)
            yield lab
        finally:
            lifecycle.down(lab)
